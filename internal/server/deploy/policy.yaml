# Which agent may reach which destination, and how. Whatever no grant allows is refused.

destinations:
  billing-api: {kind: x509, hosts: [billing.internal], port: 443}
  build-host: {kind: ssh, hosts: [build.internal]}
  crm: {kind: jwt, hosts: [crm.acme.example], audience: "https://crm.acme.example"}
  prod-db: {kind: x509, hosts: [db.internal], port: 5432, protocol: postgres}

agents:
  invoice-bot: {}

grants:
  - name: invoices
    who: [invoice-bot]
    what: [billing-api, crm]
    how: {ttl: 2m}
  - name: builds
    who: [invoice-bot]
    what: [build-host]
    how: {login: deploy, command: /usr/local/bin/build}

denials:
  - name: no-production-data
    who: [invoice-bot]
    what: [prod-db]

# Who may start sessions, and have the webhooks of an environment in mayfly.yaml verified.
# control_planes:
#   worker: {key: KEY-FROM-MAYFLY-KEYGEN, agents: [invoice-bot], environments: [dev]}
