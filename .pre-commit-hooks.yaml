- id: verlc
  name: verlc lint
  description: Check verl and EasyR1 launch scripts and configs.
  entry: verlc lint --only-jobs
  language: python
  types: [text]
  exclude_types: [markdown, json]
  require_serial: true
