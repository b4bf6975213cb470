# yaml-language-server: $schema=../playbook/playbook.schema.json
#
# Fails twice, then succeeds. It calls nothing, so it runs anywhere, and it makes a trace worth looking at.
#
#   retake run examples/third-time-lucky.yaml
steps:
  - name: charge
    retry:
      attempts: 3
      delays: [500ms, 1s]
      body:
        - { name: work, delay: 300ms }
        - if:
            condition: attempt < 3
            then:
              - name: decline
                throw: { type: CardDeclined, message: The bank said no }
  - { name: finish, return: charged }
