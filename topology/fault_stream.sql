-- A function that throws sends its record to a fault stream, which a third query reads like any other stream.
--
--   catchment run topology/fault_stream.sql --input InputStream=topology/fault_stream.jsonl --drain

CREATE STREAM ProcessingStream WITH (type='inMemory', map.type='passthrough', OnError.action='stream') (data string);

-- This one exists whether or not it is declared.
CREATE STREAM !ProcessingStream (data string, _error object);

CREATE FUNCTION ProcessData[javascript] return string {
    if (data[0] === "") throw new Error("empty");
    return data[0].toUpperCase();
};

-- The target is declared, so `payload` goes into its first attribute.
INSERT INTO ProcessingStream SELECT payload FROM InputStream;

INSERT INTO OutputStream SELECT ProcessData(data) AS result FROM ProcessingStream;

INSERT INTO ErrorStream SELECT data, _error FROM !ProcessingStream;
