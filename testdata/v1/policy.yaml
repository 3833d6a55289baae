destinations:
  api: {kind: x509, hosts: [api.internal, old.internal], server_ca: server-ca.pem}
  closed: {kind: x509}
  host: {kind: ssh, hosts: [host.internal]}
  deploy: {kind: ssh}
  crm: {kind: jwt, audience: "https://crm.acme.example"}
  bank: {kind: jwt, audience: "https://bank.acme.example"}
  report: {kind: x509}
agents:
  bot: {}
  other-bot: {}
  blocked-bot: {}
  ci-bot:
    workloads: [{issuer: corp, claims: {sub: ci}, instance: [run_id, attempt]}]
control_planes:
  worker: {key: mfpub_MFkwEwYHKoZIzj0CAQYIKoZIzj0DAQcDQgAENwMeEkCOLJwtJTH796d7NRSVNUyvd6Gfq6FOWUFqUsDSNtOB_54kyw9Og0xbZyo16GTwdtRzKyJFyFkrCbI3TA, agents: [bot], environments: [prod]}
approvers:
  finance: {key: mfpub_MFkwEwYHKoZIzj0CAQYIKoZIzj0DAQcDQgAEPw0uIgXZ8uU_vLhBCrFtK4tI0qo7KYO10OVaygGLqy6o3oJHVo74eqdqAXyZtkRcBlGF2lm1_i4FlT2jlon5kg}
  admin: {key: mfpub_MFkwEwYHKoZIzj0CAQYIKoZIzj0DAQcDQgAEYzD2BQbvU56FonFo1SNolbWIebyPb4BBN7tytzn7u41JtBWAdpYPhMXarVArMt_gvhNaM0yj44ZHrnHsO6Cisw}
  leads: {issuer: corp, claims: {groups: leads}}
grants:
  - {name: web, who: [bot, other-bot, blocked-bot, ci-bot], what: [api, closed], how: {ttl: 1h}}
  - {name: shell, who: [bot, other-bot], what: [host], how: {login: deploy, ttl: 1h}}
  - {name: reports, who: [bot], what: [report], requires: [api], how: {quota: 1, ttl: 1h}}
  - name: refunds
    who: [bot]
    what: [crm]
    params:
      customer: {bind: session.anchors.customer}
      order: {pin: true}
      amount: {type: int, assert: "value > 0 && value <= 5000"}
    how: {quota: 2, ttl: 1h}
  - name: payments
    who: [bot]
    what: [bank]
    params:
      recipient: {bind: session.anchors.customer}
      amount: {type: int, assert: "value > 0"}
    how: {confirm: [leads, finance, admin], ttl: 1h}
  - name: releases
    who: [bot]
    what: [deploy]
    params:
      tenant: {bind: session.anchors.customer}
      branch: {assert: "value.matches('^release/[0-9.]+$')"}
    how:
      login: "{{tenant}}"
      command: "/usr/local/bin/release --branch={{branch}}"
      extensions: [permit-user-rc, permit-pty]
      source_address: [192.0.2.0/24, 10.0.0.1]
      confirm: [finance]
