# yaml-language-server: $schema=topology.schema.json
# An Error Collector: each fault of the parser becomes a row, with the message, the code and the stage as columns.
name: demo

stages:
  parser:
    from: demo.in
    processors:
      - switch:
          - check: this.A < this.B
            processors:
              - fail: { message: invalid, code: 17 }
    to: demo.out

collectors:
  errors:
    from: "!parser"
    to: demo.errors
    message: errMsg
    code: errCode
    stage: errStage
    schema: { A: int, B: int, errMsg: string, errCode: int, errStage: string }
