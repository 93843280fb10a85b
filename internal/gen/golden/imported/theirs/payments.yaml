asyncapi: 3.0.0
info: {title: Payments, version: 1.4.0}
defaultContentType: application/json
channels:
  payments:
    address: payments.{env}
    parameters:
      env: {enum: [test, prod]}
    messages:
      paymentCaptured: {$ref: '#/components/messages/paymentCaptured'}
      paymentFailed: {$ref: '#/components/messages/paymentFailed'}
  disputes:
    address: all/disputes
    bindings:
      kafka: {topic: disputes}
    messages:
      disputeOpened:
        traits: [{$ref: '#/components/messageTraits/opened'}]
        payload:
          allOf:
            - $ref: '#/components/schemas/PaymentRef'
            - properties:
                evidence: {type: string, format: byte}
components:
  messageTraits:
    opened:
      headers:
        required: [eventType]
        properties:
          eventType: {const: 'dispute:opened'}
  messages:
    paymentCaptured:
      summary: The money has left the customer's account.
      payload:
        allOf:
          - $ref: '#/components/schemas/PaymentRef'
          - required: [type, amount, method, capturedAt]
            properties:
              type: {const: captured}
              amount: {$ref: 'common.yaml#/Money'}
              method: {$ref: '#/components/schemas/Method'}
              capturedAt: {type: string, format: date-time}
              settlesOn: {type: string, format: date}
              ledgerEntry: {type: integer}
              labels: {additionalProperties: {type: string}}
    paymentFailed:
      payload:
        allOf:
          - $ref: '#/components/schemas/PaymentRef'
          - required: [type, reason]
            properties:
              type: {const: failed}
              reason: {type: string, enum: [insufficient_funds, CARD_EXPIRED]}
              retryUrl: {type: [string, 'null'], description: Where the customer can try again.}
  schemas:
    PaymentRef:
      type: object
      required: [paymentId]
      properties:
        paymentId: {type: string, format: uuid}
    Method:
      oneOf:
        - $ref: '#/components/schemas/Card'
        - $ref: '#/components/schemas/Transfer'
    Card:
      required: [kind, last4]
      properties:
        kind: {const: card}
        last4: {type: string}
    Transfer:
      required: [kind]
      properties:
        kind: {const: transfer}
        iban: {type: string}
