// The Benthos engine between two Kafka topics, at least once, on the client that Redpanda Connect uses.
//
// Arguments: BROKERS GROUP INPUT OUTPUT FAULTS PROCESSOR MAPPING_FILE
package main

import (
	"context"
	"fmt"
	"log"
	"os"
	"strconv"
	"strings"
	"time"

	_ "github.com/redpanda-data/benthos/v4/public/components/pure"
	"github.com/redpanda-data/benthos/v4/public/service"
	"github.com/twmb/franz-go/pkg/kgo"
)

const envelope = `
meta failed = true
root = this.catch({"_error": {"raw": content().encode("base64")}})
root._error.what = error()
root._error.failed_at = now()
root._error.source = {"topic": @kafka_topic, "partition": @kafka_partition, "offset": @kafka_offset}
`

// kafka is both the input and the output.
type kafka struct {
	client         *kgo.Client
	output, faults string
}

func (k *kafka) Connect(context.Context) error { return nil }
func (k *kafka) Close(context.Context) error   { return nil }

func (k *kafka) ReadBatch(ctx context.Context) (service.MessageBatch, service.AckFunc, error) {
	fetches := k.client.PollRecords(ctx, 1000)
	if err := fetches.Err(); err != nil {
		return nil, nil, err
	}
	records := fetches.Records()
	batch := make(service.MessageBatch, len(records))
	for i, record := range records {
		batch[i] = service.NewMessage(record.Value)
		batch[i].MetaSetMut("kafka_key", record.Key)
		batch[i].MetaSetMut("kafka_topic", record.Topic)
		batch[i].MetaSetMut("kafka_partition", int(record.Partition))
		batch[i].MetaSetMut("kafka_offset", record.Offset)
		// Passing the headers on whole is cheaper than a real connector's key of metadata for each.
		if len(record.Headers) > 0 {
			batch[i].MetaSetMut("headers", record.Headers)
		}
	}
	// Marking batches as they finish is cheaper than a real connector's ordered checkpoints.
	return batch, func(_ context.Context, err error) error {
		check(err)
		k.client.MarkCommitRecords(records...)
		return nil
	}, nil
}

func (k *kafka) WriteBatch(ctx context.Context, batch service.MessageBatch) error {
	records := make([]*kgo.Record, len(batch))
	for i, message := range batch {
		value, err := message.AsBytes()
		if err != nil {
			return err
		}
		key, _ := message.MetaGetMut("kafka_key")
		records[i] = &kgo.Record{Topic: k.output, Key: key.([]byte), Value: value}
		if headers, found := message.MetaGetMut("headers"); found {
			records[i].Headers = headers.([]kgo.RecordHeader)
		}
		if _, failed := message.MetaGetMut("failed"); failed {
			records[i].Topic = k.faults
		}
	}
	return k.client.ProduceSync(ctx, records...).FirstErr()
}

func check(err error) {
	if err != nil {
		log.Fatal(err)
	}
}

func main() {
	args := os.Args[1:]
	mapping, err := os.ReadFile(args[6])
	check(err)
	client, err := kgo.NewClient(
		kgo.SeedBrokers(strings.Split(args[0], ",")...),
		kgo.ConsumerGroup(args[1]),
		kgo.ConsumeTopics(args[2]),
		kgo.FetchIsolationLevel(kgo.ReadCommitted()),
		kgo.AutoCommitMarks(),
		kgo.AutoCommitInterval(100*time.Millisecond),
		kgo.ProducerBatchCompression(kgo.NoCompression()),
	)
	check(err)
	link := &kafka{client: client, output: args[3], faults: args[4]}
	check(service.RegisterBatchInput("kafka", service.NewConfigSpec(),
		func(*service.ParsedConfig, *service.Resources) (service.BatchInput, error) { return link, nil }))
	check(service.RegisterBatchOutput("kafka", service.NewConfigSpec(),
		func(*service.ParsedConfig, *service.Resources) (service.BatchOutput, service.BatchPolicy, int, error) {
			return link, service.BatchPolicy{}, 4, nil
		}))
	builder := service.NewStreamBuilder()
	check(builder.SetLoggerYAML("level: off"))
	check(builder.AddInputYAML("kafka: {}"))
	check(builder.AddProcessorYAML(fmt.Sprintf("%s: %s", args[5], strconv.Quote(string(mapping)))))
	check(builder.AddProcessorYAML(fmt.Sprintf("catch: [{mapping: %s}]", strconv.Quote(envelope))))
	check(builder.AddOutputYAML("kafka: {}"))
	stream, err := builder.Build()
	check(err)
	check(stream.Run(context.Background()))
}
