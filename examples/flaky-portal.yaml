# yaml-language-server: $schema=../playbook/playbook.schema.json
#
# Opens an order in a portal and clicks its Approve button. The portal is flaky, so both steps get three attempts.
#
#   retake run examples/flaky-portal.yaml --input '{"portal": "http://127.0.0.1:8080", "order": "A-17"}'
steps:
  - try:
      body:
        - retry:
            attempts: 3
            delay: 2000
            body:
              - name: navigate
                http:
                  url: ${{ input.portal + '/order' }}
                  query: { id: "${{ input.order }}" }
                output: page
              - if:
                  condition: page.body.total <= 0
                  then:
                    - throw: { type: BusinessRuleException, message: The order is empty }
              - name: click
                http:
                  url: ${{ input.portal + '/approve' }}
                  form: { id: "${{ input.order }}" }
        - return: { result: approved, total: "${{ page.body.total }}" }
      catch:
        - if:
            condition: error.type == 'BusinessRuleException'
            then:
              - log: "Order ${{ input.order }} was rejected: ${{ error.message }}"
              - return: { result: rejected }
            else:
              - log: "The portal failed (${{ error.type }}): ${{ error.message }}"
              - return: { result: portal failed }
