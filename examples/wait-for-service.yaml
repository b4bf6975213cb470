# yaml-language-server: $schema=../playbook/playbook.schema.json
#
# A process that outlasts an outage: its web-service step is tried every 10 minutes, or every input.interval, until the
# service is back. It holds no worker while it waits. halt-for-operator.yaml is the same process without the loop.
#
#   retake run examples/wait-for-service.yaml --input '{"service": "http://127.0.0.1:8080", "customer": 42}'
steps:
  - name: open the case
    http: { url: "${{ input.service + '/cases' }}", body: { customer: "${{ input.customer }}" } }
    output: case
  - name: wait for the credit check
    retry:
      forever: true
      delay: ${{ input.?interval.orValue('10m') }}
      body:
        - http: { url: "${{ input.service + '/credit' }}", query: { customer: "${{ input.customer }}" } }
          output: credit
  - name: close the case
    http:
      url: ${{ input.service + '/decisions' }}
      body: { case: "${{ case.body.id }}", score: "${{ credit.body.score }}" }
  - return: ${{ credit.body.score }}
