# yaml-language-server: $schema=topology.schema.json
# A TRY and its CATCH, twice: one records the failure and keeps going, and one branches on the failure's text.
name: deploy

stages:
  build:
    from: deploy.builds
    processors:
      - try:
          - http: { url: "${SERVICE_URL:http://127.0.0.1:8081/}", retries: 0 }
      - catch:
          - log: { level: WARN, message: "Build step failed: ${! @_last_error }" }
          - mutation: meta build_failed = 1
      - mutation: root.release = @build_failed != 1
    to: deploy.built

  check:
    from: deploy.checks
    processors:
      - try:
          - http: { url: "${SERVICE_URL:http://127.0.0.1:8081/}", retries: 0, timeout: 2s }
      - catch:
          - switch:
              - check: '@_last_error.re_match("(?i)Timed Out")'
                processors:
                  - log: { message: "Bar service is slow, carrying on without it" }
              - processors:
                  - fail: { message: "Bar service call failed: ${! @_last_error }" }
    to: deploy.checked
