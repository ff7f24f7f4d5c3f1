version: "3.1"
nlu:
- intent: travel
  examples: |
    - Today [Ada Berg](PER) lives in [New York](LOC)
    - Then [Acme](ORG) hired her in [Tromsø](LOC)
    - Nobody else came
