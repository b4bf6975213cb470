# yaml-language-server: $schema=../playbook/playbook.schema.json
#
# Delivers an event, signed in the Standard Webhooks format with the worker's RETAKE_SECRET_WEBHOOK as the key. A
# failed delivery is sent again after 5 s, 5 min, 30 min and 2 h, or later if the receiver's Retry-After says so.
# 410 Gone stops it for good.
#
#   retake run examples/signed-webhook.yaml --input '{"url": "http://127.0.0.1:8080/hook", "event": {"paid": 42}}'
steps:
  - set: { payload: "${{ to_json(input.event) }}" }
  - retry:
      delays: ${{ input.?delays.orValue(['5s', '5m', '30m', '2h']) }}
      body:
        - name: deliver
          http:
            url: ${{ input.url }}
            body: ${{ payload }}
            headers:
              content-type: application/json
              # The id is the same in every attempt, so that the receiver can drop a duplicate.
              webhook-id: ${{ step.key }}
              webhook-timestamp: ${{ int(now) }}
              webhook-signature: >-
                v1,${{ base64(hmac_sha256(secrets.WEBHOOK, [step.key, string(int(now)), payload].join('.'))) }}
            timeout: 15s
            redirects: 0
            retry_on: [3xx, 4xx]
            fail_on: [410]
          output: receipt
        - return: { status: "${{ receipt.status }}", attempts: "${{ attempt }}" }
