trust_domain: "acme.example"
listen: "127.0.0.1:17443"
https:
  listen: "127.0.0.1:17444"
store: mayfly.db
keys:
  folder: keys
operators:
  admin: {key: mfpub_MFkwEwYHKoZIzj0CAQYIKoZIzj0DAQcDQgAEFFEqjhURKK_pIMfek-lupgT0z3r-k87p99DaBxGYGgRsxaMlm09pk7oY-uXkakX3gNf67fKkXNBFLuM_zHohNg}
  pki-team: {issuer: corp, claims: {groups: pki}}
issuers:
  corp: {url: "https://issuer.example", audience: mayfly, jwks_file: jwks.json}
environments:
  prod: {secrets: [{file: webhook.secret}]}
