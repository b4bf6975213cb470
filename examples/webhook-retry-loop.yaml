# yaml-language-server: $schema=../playbook/playbook.schema.json
#
# A retry loop written by hand. A webhook answers {"error": true|false|1|0}. After each error the loop waits for the
# next delay in the input's list, and once the list is used up it falls back.
#
#   retake run examples/webhook-retry-loop.yaml --input '{"url": "http://127.0.0.1:8080/status", "delays": ["1s", "5s"]}'
steps:
  - set: { round: 1 }
  - while:
      condition: true
      body:
        - http: { url: "${{ input.url }}" }
          output: answer
        - if:
            condition: answer.body.error in [false, 0]
            then:
              - log: "Round ${{ round }}: success"
              - return: { result: success, rounds: "${{ round }}" }
        - if:
            condition: round > size(input.delays)
            then:
              - log: "Round ${{ round }}: error, and no delay is left"
              - break
        - log: "Round ${{ round }}: error, waiting ${{ input.delays[round - 1] }}"
        - delay: ${{ input.delays[round - 1] }}
        - set: { round: "${{ round + 1 }}" }
  - return: { result: fallback, rounds: "${{ round }}" }
