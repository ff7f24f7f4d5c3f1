# What has a fixed shape, for `--patterns` beside a model. They check no checksum: a mistyped number is personal too.
EMAIL_ADDRESS: '(?<![\w.+-])[\w.+-]++@[\w-]++(?:\.[\w-]++)+'
IBAN_CODE: '(?i)\b[a-z]{2}\d\d(?:[a-z\d]{11,30}|(?: [a-z\d]{4})(?: \d{4}){2,6}(?: \d{1,3})?)\b'
CREDIT_CARD: '(?<![\w.])(?:\d{12,19}|\d{4}(?:[ -]\d{4,6}){2,3}(?:[ -]\d{1,3})?)\b'
IP_ADDRESS:
  - '\b\d{1,3}(?:\.\d{1,3}){3}\b'
  - '(?i)\b[\da-f]{1,4}(?::[\da-f]{0,4}){3,7}\b'
PHONE_NUMBER:
  - '\+\d(?:[ .()-]{0,2}\d){6,14}'
  - '(?:\(\d{3}\) ?|\b\d{3}[.-])\d{3}[.-]\d{4}\b'
