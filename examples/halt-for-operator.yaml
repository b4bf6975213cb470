# yaml-language-server: $schema=../playbook/playbook.schema.json
#
# A process that halts at its web-service step when the service is down. An operator retries that step, or skips it
# and says what it would have given. Either way the case is opened only once.
#
#   retake run examples/halt-for-operator.yaml --input '{"service": "http://127.0.0.1:8080", "customer": 42}'
#   retake retry ID
#   retake skip ID --output '{"body": {"score": 600}}'
steps:
  - name: open the case
    http: { url: "${{ input.service + '/cases' }}", body: { customer: "${{ input.customer }}" } }
    output: case
  - name: check credit
    http: { url: "${{ input.service + '/credit' }}", query: { customer: "${{ input.customer }}" } }
    output: credit
  - name: close the case
    http:
      url: ${{ input.service + '/decisions' }}
      body: { case: "${{ case.body.id }}", score: "${{ credit.body.score }}" }
  - return: ${{ credit.body.score }}
