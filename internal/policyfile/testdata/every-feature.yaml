# This policy uses every key of the language, and every word of each closed set.
destinations:
  web: {kind: x509, hosts: web.test, port: 443, protocol: http, direct: true, rotate_every: 30d, server_ca: ca.pem}
  db: {kind: x509, protocol: postgres}
  queue: {kind: x509, protocol: tcp}
  crm: {kind: jwt, audience: crm, jwks_cache: 5m, fetched: true}
  host:
    kind: ssh
    hosts: host.test
    host_keys: ssh-ed25519 AAAAC3NzaC1lZDI1NTE5AAAAIOEJvO+8fgsUnAeR/0xdDUcQFbnwB84kUPSxQUocI308
agents:
  bot:
    platform_ids: agent_1
    workloads: [{issuer: corp, claims: {sub: ci}, instance: run_id, anchors: {branch: ref}, ttl: 1h}]
    rate_limit: 10/s
    max_pending: 2
    approval_ttl: 5m
control_planes:
  by-key:
    key: mfpub_MFkwEwYHKoZIzj0CAQYIKoZIzj0DAQcDQgAEIUf8TIU8iy8Hx3VMC8wHhgOA5EAsmflsulSaIeiDeBY_GLIXwksWLltKS1o2KJZtm4nHUvBO34MqQOfVcYDzBQ
    agents: bot
    environments: prod
  by-token: {issuer: corp, claims: {sub: worker}}
approvers:
  by-key:
    key: mfpub_MFkwEwYHKoZIzj0CAQYIKoZIzj0DAQcDQgAEUEwCIKIPxAc5x4ca67i3l1Op3rJ3bR83lksLEJcquryCAu3bzruWbZhNOa60AN_oG0VZfygJP13yPk7Yw1nGew
  by-token: {issuer: corp, claims: {groups: finance}}
grants:
  - name: data
    who: bot
    what: [web, db, queue, crm]
    why: optional
    where: 10.0.0.0/8
    when:
      days: [mon, tue, wed, thu, fri, sat, sun, monday, tuesday, wednesday, thursday, friday, saturday, sunday]
      hours: "08:00-20:00"
      zone: UTC
    params:
      customer: {type: string, bind: session.anchors.customer}
      amount: {type: int, assert: value > 0, hint: in cents}
      rate: {type: double, pin: true}
      urgent: {type: bool}
    how: {ttl: 2m, quota: 3, confirm: by-key}
  - name: shell
    who: bot
    what: host
    why: required
    requires: web
    how:
      login: deploy
      command: uptime
      source_address: 10.0.0.0/8
      extensions: [permit-pty, permit-port-forwarding, permit-agent-forwarding, permit-X11-forwarding, permit-user-rc]
denials:
  - {name: no-crm-after-db, who: bot, what: crm, after: db, tripwire: true}
