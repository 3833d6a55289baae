#!/usr/bin/env bash
# Records how this folder was made. See README.md.
# Usage: make.sh MAYFLY POSTGRES_URL OUT
# MAYFLY is the released binary, POSTGRES_URL names an empty database, and OUT is a new folder.
set -euo pipefail
mayfly=$1 postgres=$2 out=$3
address=127.0.0.1:17443 https=127.0.0.1:17444
"$mayfly" init "$out" --trust-domain acme.example --listen $address --https $https >/dev/null
cd "$out"
mkdir homes saved
scratch=$(mktemp -d)
trap 'kill "$server" 2>/dev/null || true; rm -r "$scratch"' EXIT

as() { "$mayfly" --home "homes/$1" "${@:2}"; }
call() { curl -sS --cacert "$scratch/ca.pem" --cert "homes/$1/identity.pem" --json "$3" "https://$https/v1/$2"; }
issue() { call "$1" Issue "$2" | tee "saved/$3.json" | jq -e .serial >/dev/null; }
refused() { call "$1" Issue "$2" | jq -e 'has("serial") | not' >/dev/null; }
session() { as operator session start "${@:2}" | as "$1" enroll --json >"saved/$1.session.json"; }
base64url() { base64 -w0 | tr '+/' '-_' | tr -d =; }
identity_token() {
  local text
  text=$(printf '{"alg":"RS256","kid":"1"}' | base64url).$(
    jq -cj '. + {iss: "https://issuer.example", aud: "mayfly", exp: (now + 600 | floor)}' <<<"$1" | base64url)
  echo "$text.$(printf %s "$text" | openssl dgst -sha256 -sign "$scratch/issuer.pem" | base64url)"
}
# ask NAME HOME REQUEST makes a request that needs approval, and saves the approval's id.
ask() {
  refused "$2" "$3"
  as operator approvals --all --json | jq -j '.approvals | max_by(.requested_at) | .id' >"saved/$1.approval"
}
# deliver posts a webhook to the control plane's method and to the CA's own endpoint.
deliver() {
  local flags
  read -ra flags <<<"$("$mayfly" webhook sign --secret-file webhook.secret <<<"$1" | tr = ' ')"
  flags[5]=${flags[5]}=
  as worker webhook verify prod "${flags[@]}" <<<"$1" >/dev/null
  curl -fsS --cacert "$scratch/ca.pem" --data-binary @- "https://$https/webhooks/prod" \
    -H "webhook-id: ${flags[1]}" -H "webhook-timestamp: ${flags[3]}" -H "webhook-signature: ${flags[5]}" <<<"$1"
  printf %s "${flags[1]}" >saved/webhook.id
}

openssl genrsa -out "$scratch/issuer.pem" 2048
modulus=$(openssl rsa -in "$scratch/issuer.pem" -noout -modulus | cut -d= -f2 | basenc --base16 -d | base64url)
echo '{"keys": [{"kty": "RSA", "kid": "1", "e": "AQAB", "n": "'"$modulus"'"}]}' >jwks.json
echo "whsec_$(openssl rand -base64 32)" >webhook.secret
sed -i '/^ *#/d; /^$/d' mayfly.yaml
cat >>mayfly.yaml <<END
  pki-team: {issuer: corp, claims: {groups: pki}}
issuers:
  corp: {url: "https://issuer.example", audience: mayfly, jwks_file: jwks.json}
environments:
  prod: {secrets: [{file: webhook.secret}]}
END
"$mayfly" serve --config mayfly.yaml 2>"$scratch/log" &
server=$!
until grep -q msg=serving "$scratch/log"; do sleep 0.2; done
mv operator homes/
pin=$(jq -r '.pins[0]' homes/operator/ca.json)
as operator trust --ca >"$scratch/ca.pem"
cp "$scratch/ca.pem" server-ca.pem
keygen() { as "$1" keygen --address $address --pin "$pin" 2>/dev/null | grep -o 'mfpub_[^ ]*' | head -1; }

cat >policy.yaml <<END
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
  worker: {key: $(keygen worker), agents: [bot], environments: [prod]}
approvers:
  finance: {key: $(keygen finance)}
  admin: {key: $(keygen admin-approver)}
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
      branch: {assert: "value.matches('^release/[0-9.]+\$')"}
    how:
      login: "{{tenant}}"
      command: "/usr/local/bin/release --branch={{branch}}"
      extensions: [permit-user-rc, permit-pty]
      source_address: [192.0.2.0/24, 10.0.0.1]
      confirm: [finance]
END
as operator policy apply policy.yaml >/dev/null

# Sessions and guards.
session bot bot --anchor customer=acme
session other-bot other-bot
session blocked-bot blocked-bot
session ended bot
identity_token '{"sub": "u1", "groups": "pki"}' >"$scratch/token"
session oidc-started bot --anchor customer=acme --identity-token "$scratch/token"
as worker session start bot --environment prod --platform-session sesn_live |
  as platform enroll --json >saved/platform.session.json
identity_token '{"sub": "ci", "run_id": 74, "attempt": "a \"b\""}' |
  as workload enroll --address $address --pin "$pin" --json >saved/workload.session.json
as operator session start bot >saved/unused.token
for destination in api host; do
  as operator guard add $destination --host $destination.internal | as guard-$destination enroll >/dev/null
done
as operator guard add api --host old.internal | as guard-removed enroll --json >"$scratch/guard"
call operator RemoveGuard "$(jq '.guard | {destination, name}' "$scratch/guard")" | jq -e '. == {}' >/dev/null

# Credentials, all for one public key.
openssl genpkey -algorithm EC -pkeyopt ec_paramgen_curve:P-256 | openssl pkey -pubout -outform DER >saved/public.der
key='"public_key": "'$(base64 -w0 saved/public.der)'"'
for home in bot other-bot; do
  issue $home '{"destination": "api", '"$key"'}' $home.api
  issue $home '{"destination": "host", '"$key"'}' $home.host
done
for home in blocked-bot ended platform; do
  issue $home '{"destination": "api", '"$key"'}' $home.api
done
issue bot '{"destination": "api", '"$key"'}' revoked.api
issue bot '{"destination": "host", '"$key"'}' revoked.host
issue bot '{"destination": "report", "attempt": "first", '"$key"'}' bot.report
issue bot '{"destination": "crm", "attempt": "first", "params": {"order": "A-1", "amount": "100"}}' bot.crm
call guard-host StartCommand "$(jq '{serial, asked: "c2xlZXAgNjAw"}' saved/bot.host.json)" >saved/command.json
call guard-host IssueHostCertificate "{$key}" >saved/host-certificate.json

# Refusals and approvals.
refused bot '{"destination": "crm", "params": {"order": "A-1", "amount": "999999"}}'
refused bot '{"destination": "made-up"}'
bank() { echo '{"destination": "bank", "why": "an invoice", "attempt": "first", "params": {"amount": "'"$1"'"}}'; }
ask pending bot "$(bank 1)"
ask approved bot "$(bank 2)"
as finance approve "$(cat saved/approved.approval)" >/dev/null
ask period bot "$(bank 3)"
as finance approve "$(cat saved/period.approval)" --for 2h >/dev/null
ask denied bot "$(bank 4)"
as finance deny "$(cat saved/denied.approval)" >/dev/null
ask used bot "$(bank 5)"
as finance approve "$(cat saved/used.approval)" >/dev/null
issue bot "$(bank 5)" bot.bank
ask release bot '{"destination": "deploy", "params": {"branch": "release/1.2"}, '"$key"'}'
as finance approve "$(cat saved/release.approval)" >/dev/null
ask oidc-started oidc-started "$(bank 6)"

# Revocations, a rotation under way, and ids that are used up.
for name in api host; do
  as operator revoke --serial "$(jq -r .serial saved/revoked.$name.json)" >/dev/null || [ $? = 4 ]
done
as operator revoke --agent blocked-bot >/dev/null || [ $? = 4 ]
as operator revoke --destination closed >/dev/null
as operator session end "$(jq -r .session.id saved/ended.session.json)" >/dev/null
as operator rotate host stage >/dev/null
deliver '{"data": {"type": "session.deleted", "id": "sesn_deleted"}}'
as worker bearer >saved/used.bearer
curl -fsS --cacert "$scratch/ca.pem" -H "Authorization: Bearer $(cat saved/used.bearer)" --json '{}' \
  "https://$https/v1/ListSessions" >/dev/null

for destination in api host crm; do
  call operator GetTrust '{"destination": "'$destination'"}' >saved/$destination.trust.json
done
as operator audit export --out saved/export.jsonl >/dev/null
as operator audit checkpoint >saved/checkpoint
date -u +%FT%TZ -d '1 second' >saved/time
kill "$server"
wait "$server"

# The dump is of a copy, because a move marks the SQLite file as given up.
cp -a . "$scratch/copy"
"$mayfly" move --config "$scratch/copy/mayfly.yaml" "$postgres" >/dev/null
pg_dump --no-owner --no-privileges --inserts "$postgres" | sed '/^\\\(un\)\?restrict /d' >postgres.sql
