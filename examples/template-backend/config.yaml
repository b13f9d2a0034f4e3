# grove-backends backends --config examples/template-backend/config.yaml
backends:
  templates: [coscheduling.yaml]
