# yaml-language-server: $schema=topology.schema.json
# A listener, a try, an HTTP client and a response. If the call fails, the client gets 500 and the failure's message.
name: gateway

stages:
  forward:
    from:
      http: { listen: "${LISTEN:127.0.0.1:8080}", path: /orders }
    processors:
      - try_catch:
          restore: true
          log_error: true
          processors:
            - http: { url: "${SERVICE_URL:http://127.0.0.1:8081/}", retries: 0 }
          catch:
            - mapping: |
                meta http_status_code = 500
                root.message = @error.what
