# yaml-language-server: $schema=topology.schema.json
# A try with no input: it is called once, by one node, when the topology first starts.
name: startup

stages:
  announce:
    from:
      generate: { mapping: 'root = {"event": "started"}' }
    processors:
      - try_catch:
          restore: true
          processors:
            - http: { url: "${SERVICE_URL:http://127.0.0.1:8081/}", retries: 0 }
          catch:
            - mutation: root.problem = @error.what
    to: startup.out
