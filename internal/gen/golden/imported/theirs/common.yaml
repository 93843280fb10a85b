Money:
  description: An amount in a currency.
  type: object
  required: [value, currency]
  properties:
    value: {type: number}
    currency: {type: string}
    fee: {type: string, format: decimal}
