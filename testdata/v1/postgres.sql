--
-- PostgreSQL database dump
--


-- Dumped from database version 15.18 (Debian 15.18-0+deb12u1)
-- Dumped by pg_dump version 15.18 (Debian 15.18-0+deb12u1)

SET statement_timeout = 0;
SET lock_timeout = 0;
SET idle_in_transaction_session_timeout = 0;
SET client_encoding = 'SQL_ASCII';
SET standard_conforming_strings = on;
SELECT pg_catalog.set_config('search_path', '', false);
SET check_function_bodies = false;
SET xmloption = content;
SET client_min_messages = warning;
SET row_security = off;

SET default_tablespace = '';

SET default_table_access_method = heap;

--
-- Name: approvals; Type: TABLE; Schema: public; Owner: -
--

CREATE TABLE public.approvals (
    seq bigint NOT NULL,
    id text NOT NULL COLLATE pg_catalog."C",
    session text NOT NULL COLLATE pg_catalog."C",
    agent text NOT NULL COLLATE pg_catalog."C",
    destination text NOT NULL COLLATE pg_catalog."C",
    rule text NOT NULL COLLATE pg_catalog."C",
    params text NOT NULL COLLATE pg_catalog."C",
    login text NOT NULL COLLATE pg_catalog."C",
    command text NOT NULL COLLATE pg_catalog."C",
    approvers text NOT NULL COLLATE pg_catalog."C",
    terms text NOT NULL COLLATE pg_catalog."C",
    why text NOT NULL COLLATE pg_catalog."C",
    state text NOT NULL COLLATE pg_catalog."C",
    period boolean NOT NULL,
    decided_by text NOT NULL COLLATE pg_catalog."C",
    requested_at bigint NOT NULL,
    expires_at bigint NOT NULL,
    announced boolean NOT NULL
);


--
-- Name: authorities; Type: TABLE; Schema: public; Owner: -
--

CREATE TABLE public.authorities (
    id text NOT NULL COLLATE pg_catalog."C",
    purpose text NOT NULL COLLATE pg_catalog."C",
    destination text NOT NULL COLLATE pg_catalog."C",
    kind text NOT NULL COLLATE pg_catalog."C",
    removed boolean NOT NULL,
    driven boolean NOT NULL,
    stamp text NOT NULL COLLATE pg_catalog."C"
);


--
-- Name: blocks; Type: TABLE; Schema: public; Owner: -
--

CREATE TABLE public.blocks (
    scope text NOT NULL COLLATE pg_catalog."C",
    name text NOT NULL COLLATE pg_catalog."C"
);


--
-- Name: checkpoints; Type: TABLE; Schema: public; Owner: -
--

CREATE TABLE public.checkpoints (
    size bigint NOT NULL,
    note text NOT NULL COLLATE pg_catalog."C"
);


--
-- Name: commands; Type: TABLE; Schema: public; Owner: -
--

CREATE TABLE public.commands (
    id bigint NOT NULL,
    serial text NOT NULL COLLATE pg_catalog."C",
    destination text NOT NULL COLLATE pg_catalog."C",
    agent text NOT NULL COLLATE pg_catalog."C",
    session text NOT NULL COLLATE pg_catalog."C",
    keep_until bigint NOT NULL
);


--
-- Name: generations; Type: TABLE; Schema: public; Owner: -
--

CREATE TABLE public.generations (
    authority text NOT NULL COLLATE pg_catalog."C",
    number bigint NOT NULL,
    state text NOT NULL COLLATE pg_catalog."C",
    since bigint NOT NULL,
    created_at bigint NOT NULL,
    key_name text NOT NULL COLLATE pg_catalog."C",
    key_version bigint NOT NULL,
    public_key bytea NOT NULL,
    certificate bytea,
    known_at bigint NOT NULL,
    last_expiry bigint DEFAULT 0 NOT NULL
);


--
-- Name: guards; Type: TABLE; Schema: public; Owner: -
--

CREATE TABLE public.guards (
    id text NOT NULL COLLATE pg_catalog."C",
    destination text NOT NULL COLLATE pg_catalog."C",
    hosts text NOT NULL COLLATE pg_catalog."C",
    added_at bigint NOT NULL,
    removed boolean NOT NULL,
    token_hash text NOT NULL COLLATE pg_catalog."C",
    token_expires_at bigint NOT NULL,
    caller_key text COLLATE pg_catalog."C",
    report text NOT NULL COLLATE pg_catalog."C"
);


--
-- Name: head; Type: TABLE; Schema: public; Owner: -
--

CREATE TABLE public.head (
    id bigint NOT NULL,
    seq bigint NOT NULL,
    "time" bigint NOT NULL,
    policy bigint NOT NULL,
    roots bigint NOT NULL,
    standing bigint NOT NULL,
    pruned bigint NOT NULL,
    epoch bigint NOT NULL,
    edge bytea,
    CONSTRAINT head_id_check CHECK ((id = 1))
);


--
-- Name: ledger; Type: TABLE; Schema: public; Owner: -
--

CREATE TABLE public.ledger (
    seq bigint NOT NULL,
    "time" bigint NOT NULL,
    outcome text NOT NULL COLLATE pg_catalog."C",
    agent text COLLATE pg_catalog."C",
    session text COLLATE pg_catalog."C",
    destination text COLLATE pg_catalog."C",
    serial text COLLATE pg_catalog."C",
    mention bigint NOT NULL,
    expires_at bigint NOT NULL,
    record text NOT NULL COLLATE pg_catalog."C"
);


--
-- Name: migrations; Type: TABLE; Schema: public; Owner: -
--

CREATE TABLE public.migrations (
    version bigint NOT NULL
);


--
-- Name: origins; Type: TABLE; Schema: public; Owner: -
--

CREATE TABLE public.origins (
    origin text NOT NULL COLLATE pg_catalog."C",
    session text NOT NULL COLLATE pg_catalog."C",
    keep_until bigint
);


--
-- Name: pins; Type: TABLE; Schema: public; Owner: -
--

CREATE TABLE public.pins (
    session bigint NOT NULL,
    name text NOT NULL COLLATE pg_catalog."C",
    value text NOT NULL COLLATE pg_catalog."C"
);


--
-- Name: policies; Type: TABLE; Schema: public; Owner: -
--

CREATE TABLE public.policies (
    version bigint NOT NULL,
    source bytea NOT NULL,
    files text NOT NULL COLLATE pg_catalog."C"
);


--
-- Name: receipts; Type: TABLE; Schema: public; Owner: -
--

CREATE TABLE public.receipts (
    id text NOT NULL COLLATE pg_catalog."C",
    credential text NOT NULL COLLATE pg_catalog."C",
    keep_until bigint NOT NULL
);


--
-- Name: revoked; Type: TABLE; Schema: public; Owner: -
--

CREATE TABLE public.revoked (
    serial text NOT NULL COLLATE pg_catalog."C",
    destination text NOT NULL COLLATE pg_catalog."C",
    session text NOT NULL COLLATE pg_catalog."C",
    seq bigint NOT NULL,
    expires_at bigint NOT NULL,
    keep_until bigint NOT NULL
);


--
-- Name: seal; Type: TABLE; Schema: public; Owner: -
--

CREATE TABLE public.seal (
    id bigint NOT NULL,
    key_name text NOT NULL COLLATE pg_catalog."C",
    key_version bigint NOT NULL,
    public_key bytea NOT NULL,
    secret bytea NOT NULL,
    CONSTRAINT seal_id_check CHECK ((id = 1))
);


--
-- Name: sessions; Type: TABLE; Schema: public; Owner: -
--

CREATE TABLE public.sessions (
    seq bigint NOT NULL,
    id text NOT NULL COLLATE pg_catalog."C",
    agent text NOT NULL COLLATE pg_catalog."C",
    anchors text NOT NULL COLLATE pg_catalog."C",
    started_by text NOT NULL COLLATE pg_catalog."C",
    starter text NOT NULL COLLATE pg_catalog."C",
    started_at bigint NOT NULL,
    expires_at bigint NOT NULL,
    ended_at bigint NOT NULL,
    token_hash text NOT NULL COLLATE pg_catalog."C",
    token_expires_at bigint NOT NULL,
    token_spent boolean NOT NULL,
    caller_key text COLLATE pg_catalog."C",
    environment text NOT NULL COLLATE pg_catalog."C",
    platform_session text NOT NULL COLLATE pg_catalog."C"
);


--
-- Name: spent; Type: TABLE; Schema: public; Owner: -
--

CREATE TABLE public.spent (
    scope text NOT NULL COLLATE pg_catalog."C",
    id text NOT NULL COLLATE pg_catalog."C",
    attempt text COLLATE pg_catalog."C",
    keep_until bigint NOT NULL
);


--
-- Name: trails; Type: TABLE; Schema: public; Owner: -
--

CREATE TABLE public.trails (
    session bigint NOT NULL,
    destination text NOT NULL COLLATE pg_catalog."C",
    rule text NOT NULL COLLATE pg_catalog."C",
    count bigint NOT NULL,
    last_at bigint NOT NULL,
    valid_until bigint NOT NULL
);


--
-- Name: tree; Type: TABLE; Schema: public; Owner: -
--

CREATE TABLE public.tree (
    start bigint NOT NULL,
    hashes bytea NOT NULL
);


--
-- Data for Name: approvals; Type: TABLE DATA; Schema: public; Owner: -
--

INSERT INTO public.approvals VALUES (51, 'cht5n2srmw57nsur4krjzdnfie', 'lr5nnfk456ondmbu2uawwat24y', 'bot', 'bank', 'payments', '[{"name":"recipient","text":"acme","bound":true},{"name":"amount","text":"1"}]', '', '', '["admin","finance","leads"]', 'sha256:10d32ec46e96609cde53fc0717086a9c6240a9942923aae72a64afee4352d7f2', 'an invoice', 'pending', false, '', 1799080741143673, 1799082542000000, false);
INSERT INTO public.approvals VALUES (52, '433ipdjpmv6xez2b2zwdjtws6h', 'lr5nnfk456ondmbu2uawwat24y', 'bot', 'bank', 'payments', '[{"name":"recipient","text":"acme","bound":true},{"name":"amount","text":"2"}]', '', '', '["admin","finance","leads"]', 'sha256:014e0c57df28bc9c502d63d8625eb1385f92b451200f4883b831dab7261cacef', 'an invoice', 'approved', false, 'approver/finance', 1799080741196278, 1799082542000000, false);
INSERT INTO public.approvals VALUES (54, 'xn4lo7iewo46lmop36p325oc2x', 'lr5nnfk456ondmbu2uawwat24y', 'bot', 'bank', 'payments', '[{"name":"recipient","text":"acme","bound":true},{"name":"amount","text":"3"}]', '', '', '["admin","finance","leads"]', 'sha256:0dbc42a50f3643f0061dcbddee5916bf4ce6e488b6c6e4cf850f03594dad3c8c', 'an invoice', 'approved', true, 'approver/finance', 1799080741255461, 1799087942000000, false);
INSERT INTO public.approvals VALUES (56, 'hxq2fniaosdy6wxyw32ejr4gqx', 'lr5nnfk456ondmbu2uawwat24y', 'bot', 'bank', 'payments', '[{"name":"recipient","text":"acme","bound":true},{"name":"amount","text":"4"}]', '', '', '["admin","finance","leads"]', 'sha256:ae57956af7cd7b4e3c7c7c114dcf3ad6b057b79c8eeda9b2e4f5687f8af89efd', 'an invoice', 'denied', false, 'approver/finance', 1799080741315357, 1799082542000000, false);
INSERT INTO public.approvals VALUES (58, 'mtxx7abcmksgmrmmce2ht6m3wl', 'lr5nnfk456ondmbu2uawwat24y', 'bot', 'bank', 'payments', '[{"name":"recipient","text":"acme","bound":true},{"name":"amount","text":"5"}]', '', '', '["admin","finance","leads"]', 'sha256:f2b30eef9808c00d84dcd84f3afc6e165fcb51eac1216c4e79c7bfa192b61673', 'an invoice', 'spent', false, 'approver/finance', 1799080741373490, 1799082542000000, false);
INSERT INTO public.approvals VALUES (61, 'kxhancv6pirfyvaaaixfxworfh', 'lr5nnfk456ondmbu2uawwat24y', 'bot', 'deploy', 'releases', '[{"name":"tenant","text":"acme","bound":true},{"name":"branch","text":"release/1.2"}]', 'acme', '/usr/local/bin/release --branch=''release/1.2''', '["finance"]', 'sha256:18dd834d3a01ec64d75e97acffe4277abd014afaa82f740e295309f2c8b6b97b', '', 'approved', false, 'approver/finance', 1799080741453927, 1799082542000000, false);
INSERT INTO public.approvals VALUES (63, 'qlgfc2kdqrnvow2gips7vpkgoy', 'qwz2uzgvdsd3bf4hxxlklkcnrq', 'bot', 'bank', 'payments', '[{"name":"recipient","text":"acme","bound":true},{"name":"amount","text":"6"}]', '', '', '["admin","finance","leads"]', 'sha256:e556c669d07937c2fa1a251d728ec61fc1e3d6a7f57c4e92c5052935f705f1f9', 'an invoice', 'pending', false, '', 1799080741511403, 1799082542000000, false);


--
-- Data for Name: authorities; Type: TABLE DATA; Schema: public; Owner: -
--

INSERT INTO public.authorities VALUES ('443ncuygvfqubhu2shaleh6krr', 'ca', '', 'x509', false, false, 'gq3g6bbw5nv3o3nte6i3p57zrq');
INSERT INTO public.authorities VALUES ('jkhrsazair5x56bl3fspj5nqm4', 'clients', 'api', 'x509', false, false, 'klbyqhtsubf74bpugyaqp3sils');
INSERT INTO public.authorities VALUES ('d4p3txajguoy3ols3frlbkoyfe', 'clients', 'bank', 'jwt', false, false, 'ahepwt5n3v2xvwr7z5baa7jmbs');
INSERT INTO public.authorities VALUES ('usrnbdobfduk3h2vn3ki5ml5r4', 'clients', 'closed', 'x509', false, false, 'ikjlfng35emlv5d7l74u5g2r6k');
INSERT INTO public.authorities VALUES ('krgs2eovav3oauu54nbvi7vzdn', 'clients', 'crm', 'jwt', false, false, 'yxaqkrb5u7z4ucx7qnvo2esyig');
INSERT INTO public.authorities VALUES ('onylkuzws6munow7uqzavfkqyf', 'clients', 'deploy', 'ssh', false, false, 'sm7472geojxphzvu3f456efz2j');
INSERT INTO public.authorities VALUES ('zi5cneh37lteun7p3pxcv5oyok', 'clients', 'host', 'ssh', false, false, 'bpcmt63lpd2yy4sllxp265enot');
INSERT INTO public.authorities VALUES ('uvyii3uti7ayxyvivr65w5jmox', 'clients', 'report', 'x509', false, false, 'shudag2ukif7olnf4hkwkogwpx');
INSERT INTO public.authorities VALUES ('st2rzcikyz6ihliixkflh5vcoc', 'hosts', 'host', 'ssh', false, false, 'frnetizb4mxkxbuzszqcyosjmj');


--
-- Data for Name: blocks; Type: TABLE DATA; Schema: public; Owner: -
--

INSERT INTO public.blocks VALUES ('agent', 'blocked-bot');
INSERT INTO public.blocks VALUES ('destination', 'closed');


--
-- Data for Name: checkpoints; Type: TABLE DATA; Schema: public; Owner: -
--

INSERT INTO public.checkpoints VALUES (2, 'mayfly/ledger-w4sc2x2rcdac3tvysngnadpj4i
2
fb7BMC0QZSILhFNljxyMD2ztTI79BA6yUGFdPUdFG3o=

— mayfly/ledger-w4sc2x2rcdac3tvysngnadpj4i uIE9ultvUjzu7ftN8b1FF/stCS0uRNPWToVzULMQwYcyJXOd5DtOLX8tlBc57f7pCYoESjdPfv2CRHQqISjfU1bttwo=
');
INSERT INTO public.checkpoints VALUES (10, 'mayfly/ledger-w4sc2x2rcdac3tvysngnadpj4i
10
3nSWBasfm2G8Hf8RfdZICqIaNpLlB+6XHMRFuONZLr8=

— mayfly/ledger-w4sc2x2rcdac3tvysngnadpj4i uIE9uutDcsAzGOR6eetEnvsnbMTt+Cj6f3ZR3HQZbywebsedQfEvBvV5WLJMHtl0ch9/hiogcW0FWK+jMOQgyfHUaAY=
');
INSERT INTO public.checkpoints VALUES (13, 'mayfly/ledger-w4sc2x2rcdac3tvysngnadpj4i
13
7QnlURVfA5ynjigaRhBRGlNTdQ13tHY3lHV1cLVZ8xs=

— mayfly/ledger-w4sc2x2rcdac3tvysngnadpj4i uIE9uqZGCwxdYNtY9gAhrTZP87WlFouCIm2Q2nUwnzmK9O5OOu2cdOXpGhEl6DEgPRNXb1cAXQ0G0r9MN0kBNafE2wk=
');
INSERT INTO public.checkpoints VALUES (34, 'mayfly/ledger-w4sc2x2rcdac3tvysngnadpj4i
34
T1JxBBCZoq1unROV7nyD8ik1Adjhm4e+8YBliBN+6/M=

— mayfly/ledger-w4sc2x2rcdac3tvysngnadpj4i uIE9um06z85sAGuaJ85bFbxKzdqqAdSzdhgKalGicvVgKqzmk9i1oqNcKlJayG7poiBMohGmZh5to3edY71WV+qrBg0=
');
INSERT INTO public.checkpoints VALUES (51, 'mayfly/ledger-w4sc2x2rcdac3tvysngnadpj4i
51
TkbBpezy+fHBiwfOO020reyca427Iiy/VMTDuIbQLY8=

— mayfly/ledger-w4sc2x2rcdac3tvysngnadpj4i uIE9uvIl9oA68Uf9nL9pE6IyWOou1/Af05L/+jup4uV3H8u2EYb90DgQBC+5gHeGRJvc+uPCSvWlax7KmCOvuaN0UQs=
');
INSERT INTO public.checkpoints VALUES (68, 'mayfly/ledger-w4sc2x2rcdac3tvysngnadpj4i
68
mOsRsqFqKY6s74/Ym0aWMfkG+C8fkBHCp0zplUm7wh8=

— mayfly/ledger-w4sc2x2rcdac3tvysngnadpj4i uIE9usnbOaw+E6L/ec60dp5YNEu88kJYSOYOyWeTWjCalg/kI3OTSEcEYN+dlCtPlRd1dSVd3tPCc9BrzRX3Qz/x6g0=
');
INSERT INTO public.checkpoints VALUES (71, 'mayfly/ledger-w4sc2x2rcdac3tvysngnadpj4i
71
P7BIQ66mohRuM+JRRtwmmePWsDGdKqaTORS4nkayryY=

— mayfly/ledger-w4sc2x2rcdac3tvysngnadpj4i uIE9ujJDuJRDz1ql8f4zeN207+x+d7bAg2Qw8pPvz6mOQ9cvCfwlZGkss29MkRCwNGBeZErK7jA91M5p0asurFHeew8=
');


--
-- Data for Name: commands; Type: TABLE DATA; Schema: public; Owner: -
--

INSERT INTO public.commands VALUES (46, '2579577861966902745', 'host', 'bot', 'lr5nnfk456ondmbu2uawwat24y', 1799109540207167);


--
-- Data for Name: generations; Type: TABLE DATA; Schema: public; Owner: -
--

INSERT INTO public.generations VALUES ('443ncuygvfqubhu2shaleh6krr', 1, 'active', 1799080739849437, 1799080739849437, 'ca-epmfsla26rmv3u5akqs3la6gbp', 1, '\x3059301306072a8648ce3d020106082a8648ce3d0301070342000401d45f28fa5f20433167f9d836e8e7596cfe2be54d89c50bd0a38b62059aa6434c06cc9a0ada7418d77ff5c76d67a198eedebddaa8503ce51e82f7327d15e4ea', '\x308201e83082018ea003020102021241a2e1918409709898b5a35876566006e068300a06082a8648ce3d0403023047310f300d060355040a13064d6179666c79313430320603550403132b4d6179666c7920636120726f6f742031207234346a3566726970786b6578767177706d767a67746d657a6a301e170d3237303130343136333832395a170d3337303130313136333835395a3047310f300d060355040a13064d6179666c79313430320603550403132b4d6179666c7920636120726f6f742031207234346a3566726970786b6578767177706d767a67746d657a6a3059301306072a8648ce3d020106082a8648ce3d0301070342000401d45f28fa5f20433167f9d836e8e7596cfe2be54d89c50bd0a38b62059aa6434c06cc9a0ada7418d77ff5c76d67a198eedebddaa8503ce51e82f7327d15e4eaa35a3058300e0603551d0f0101ff04040302010630130603551d25040c300a06082b0601050507030130120603551d130101ff040830060101ff020101301d0603551d0e04160414e780f1ca7e77026b08f9a02b2ecfad980599ab3f300a06082a8648ce3d0403020348003045022062c48a7af9b16d3f4225b3bff3d22a5550603016db58ddf5291c080749d118470221009e96a88e0c0454aa4dbd43219ff056b9c1605d1f8449549fef7e399ca7c9867e', 0, 0);
INSERT INTO public.generations VALUES ('jkhrsazair5x56bl3fspj5nqm4', 1, 'active', 1799080740161738, 1799080740161738, 'clients-api-lmaahmbo2e5m6pbwsi2apc6htv', 1, '\x3059301306072a8648ce3d020106082a8648ce3d030107034200042cafbdc7a1f741d036a56dc726db2d4740b3ccb3601cc9344c803deef970238274b50c7c7ba752d9f049180870642b388f46693aecbe64cd2bd4dce1347b52ad', '\x3082020e308201b4a003020102021241a2e191854166e6266275004a46aa27cff3300a06082a8648ce3d040302305a310f300d060355040a13064d6179666c79310c300a060355040b130361706931393037060355040313304d6179666c7920636c69656e747320726f6f74203120667172787535646f6c63336f6a6b6978706363707262746f6b70301e170d3237303130343136333833305a170d3337303130313136333930305a305a310f300d060355040a13064d6179666c79310c300a060355040b130361706931393037060355040313304d6179666c7920636c69656e747320726f6f74203120667172787535646f6c63336f6a6b6978706363707262746f6b703059301306072a8648ce3d020106082a8648ce3d030107034200042cafbdc7a1f741d036a56dc726db2d4740b3ccb3601cc9344c803deef970238274b50c7c7ba752d9f049180870642b388f46693aecbe64cd2bd4dce1347b52ada35a3058300e0603551d0f0101ff04040302010630130603551d25040c300a06082b0601050507030230120603551d130101ff040830060101ff020101301d0603551d0e04160414efe9110aeb2d05fafbadb97d93e02e66b56e3d33300a06082a8648ce3d04030203480030450221008bc8be1c85df0f6b58cd6ec4aeb7231452e62c38381d390cdcd4c3160307b51702207698b6c38903e3d6e607a2ec9a0c716bdb06e10b0ecd09f070c2169f5d5e62ab', 0, 1799084340000000);
INSERT INTO public.generations VALUES ('d4p3txajguoy3ols3frlbkoyfe', 1, 'active', 1799080740161738, 1799080740161738, 'clients-bank-cjvy6dgql53z43q4znhdnef7g2', 1, '\x3059301306072a8648ce3d020106082a8648ce3d03010703420004c90929e0a52af806a6749db2e62ed41ad725a8bdec8b4a517b3374e8cbdd0f501e8d1835f942d7ad9445913618a72d76ed0273c489a9979378dcd1472957e33c', NULL, 0, 1799084341000000);
INSERT INTO public.generations VALUES ('usrnbdobfduk3h2vn3ki5ml5r4', 1, 'active', 1799080740161738, 1799080740161738, 'clients-closed-7cgxn25a4w6iigfm7nkdzkfhg7', 1, '\x3059301306072a8648ce3d020106082a8648ce3d03010703420004822bb5dd7b549214a7c60be4c55ec895617b2010c81c8a667fa1dfbe0dc60ad93dcb61b409bf8fc0d2fbb1ecd4e2fb6784936be96508d65cbee17dba58c99748', '\x30820214308201baa003020102021241a2e1918541769e56572631e85569f788e2300a06082a8648ce3d040302305d310f300d060355040a13064d6179666c79310f300d060355040b1306636c6f73656431393037060355040313304d6179666c7920636c69656e747320726f6f742031206766366d6a69367278327a67686c746f69776a6c356f76617974301e170d3237303130343136333833305a170d3337303130313136333930305a305d310f300d060355040a13064d6179666c79310f300d060355040b1306636c6f73656431393037060355040313304d6179666c7920636c69656e747320726f6f742031206766366d6a69367278327a67686c746f69776a6c356f766179743059301306072a8648ce3d020106082a8648ce3d03010703420004822bb5dd7b549214a7c60be4c55ec895617b2010c81c8a667fa1dfbe0dc60ad93dcb61b409bf8fc0d2fbb1ecd4e2fb6784936be96508d65cbee17dba58c99748a35a3058300e0603551d0f0101ff04040302010630130603551d25040c300a06082b0601050507030230120603551d130101ff040830060101ff020101301d0603551d0e041604143bf40e4aa1e5d88e24abedfe1976f91779d5861c300a06082a8648ce3d040302034800304502210082a2f45883bec715e4044944b5263cbfc746709dbc8f4b6ac1cbb719ca99a122022065815352ee16f65104c39d6371a649795979b7e1e5bd6f77323940a32889dbcf', 0, 0);
INSERT INTO public.generations VALUES ('krgs2eovav3oauu54nbvi7vzdn', 1, 'active', 1799080740161738, 1799080740161738, 'clients-crm-7zdzxg4sciqj3rcwt6ila3clhg', 1, '\x3059301306072a8648ce3d020106082a8648ce3d03010703420004ae575e66f0f06c6d419441f75ede8db1fac90a52818aa3c93dc535b1fdd41e74a5b5c99ff1e568c3a501eef0e998628126d9b0c9f1703f39b295d9ca24e1a57d', NULL, 0, 1799084340000000);
INSERT INTO public.generations VALUES ('onylkuzws6munow7uqzavfkqyf', 1, 'active', 1799080740161738, 1799080740161738, 'clients-deploy-ujfyfb3xmp7pghmlsmtoy25x3n', 1, '\x302a300506032b657003210090d86e9989b843325043db1f54afc6e99978294576a638309ac330c6918976c6', NULL, 0, 0);
INSERT INTO public.generations VALUES ('zi5cneh37lteun7p3pxcv5oyok', 1, 'active', 1799080740161738, 1799080740161738, 'clients-host-ztcod7vnfq4tuuwfuwmdkgsycl', 1, '\x302a300506032b65700321008185c3d170e1649d7b2d67bd7e28285b64582d675f96ff2678294008d18b670b', NULL, 0, 1799084340000000);
INSERT INTO public.generations VALUES ('uvyii3uti7ayxyvivr65w5jmox', 1, 'active', 1799080740161738, 1799080740161738, 'clients-report-sbtsxfzflfju7fkoo6fbtsgq3c', 1, '\x3059301306072a8648ce3d020106082a8648ce3d03010703420004c3675c312814d18de4f2c01baef4e69187ce698cdfc13173f3586eb442a9ba685f51249ca737223aaa4784bdbc5b46a9da28b05b6b162c05f8d2af21434f942a', '\x30820215308201baa003020102021241a2e191854126e15721552b1c025fc55e35300a06082a8648ce3d040302305d310f300d060355040a13064d6179666c79310f300d060355040b13067265706f727431393037060355040313304d6179666c7920636c69656e747320726f6f742031206a786d6d693479617667327174636d716b36376d347963707372301e170d3237303130343136333833305a170d3337303130313136333930305a305d310f300d060355040a13064d6179666c79310f300d060355040b13067265706f727431393037060355040313304d6179666c7920636c69656e747320726f6f742031206a786d6d693479617667327174636d716b36376d3479637073723059301306072a8648ce3d020106082a8648ce3d03010703420004c3675c312814d18de4f2c01baef4e69187ce698cdfc13173f3586eb442a9ba685f51249ca737223aaa4784bdbc5b46a9da28b05b6b162c05f8d2af21434f942aa35a3058300e0603551d0f0101ff04040302010630130603551d25040c300a06082b0601050507030230120603551d130101ff040830060101ff020101301d0603551d0e041604145476276d1b5850381a754d4c3e3573c6be60ebce300a06082a8648ce3d0403020349003046022100f36439cb2cf27929660956f31ecc08840c70cda70c01e238d3b7e869320a6470022100e07f5beea12d8f9cdffe44ae01917bac2d58e5a4bb8e7a7a3fdbf4dc85ec99ef', 0, 1799084340000000);
INSERT INTO public.generations VALUES ('st2rzcikyz6ihliixkflh5vcoc', 1, 'active', 1799080741063575, 1799080741063575, 'hosts-host-wworcjtnxec3rddyjqk65tk7ck', 1, '\x302a300506032b6570032100da95b4c95ace35525971e98d3d1294c248204fed88e3a5e391fca4c37a94a63b', NULL, 0, 1799167141000000);
INSERT INTO public.generations VALUES ('zi5cneh37lteun7p3pxcv5oyok', 2, 'staged', 1799080741692460, 1799080741691241, 'clients-host-rujlzw4i5rovc5vauw4st3fyp4', 1, '\x302a300506032b65700321006c32f85bc1e0f6a6380835d6a39b5092fb94315adbfc071a0796844976f7c5cc', NULL, 0, 0);


--
-- Data for Name: guards; Type: TABLE DATA; Schema: public; Owner: -
--

INSERT INTO public.guards VALUES ('aklan5kk4mmcnhcrubxbs4xxkt', 'api', '["api.internal"]', 1799080740553049, false, 'sha256:e6fd4cbb63a4d5f1e59fe3e2b3b326b2a8ffa12e36761771e6cf775133a6e588', 1799081340553049, 'sha256:b2bb7625879a9b9840aa6cc359f0fa3081539fedd6cda3b267b83e6391251217', '{"at":"2027-01-04T16:39:00.564672Z"}');
INSERT INTO public.guards VALUES ('tpn5t26xpf3oq2jnakg7vc7lps', 'host', '["host.internal"]', 1799080740590802, false, 'sha256:27f6f291fb134a774155f8f901adbb0832c83f2a8f2b394e8bb4f95ded0b4d9b', 1799081340590802, 'sha256:4d95165babebb68402dad39a555e23b3a2e414a2c4a8d3ecfe5b7222388fc7d8', '{"at":"2027-01-04T16:39:00.601445Z"}');
INSERT INTO public.guards VALUES ('x7g4alvcl2cszxk5rfw2mugeko', 'api', '["old.internal"]', 1799080740623111, true, 'sha256:5cb4b4841b74d7d15f8d322ea28693cfaef8efae07582c6bf00e4e4143ba8802', 1799081340623111, 'sha256:2bf6038e2f1d10eba4862549fc7e27b6945fee640389912a55e6f0eae257bd2b', '{"at":"2027-01-04T16:39:00.634708Z"}');


--
-- Data for Name: head; Type: TABLE DATA; Schema: public; Owner: -
--

INSERT INTO public.head VALUES (1, 71, 1799080741828979, 1, 10, 6, 0, 0, '\xd627907e462c0228c22810c3eea229ba5152403828c5c1579f03670e5fea3ccc99273b460b6a83ca08ba8ac2934323ee610fcdda91e4574f70463f78ae0f741aba64238ff4c79a8db9f4f0165e3408d5c460fb9456b031618184879a703b3ae3a92e3550144f551c2f08d69a1017f63153154e8631494cd449df2b12293c904e');


--
-- Data for Name: ledger; Type: TABLE DATA; Schema: public; Owner: -
--

INSERT INTO public.ledger VALUES (1, 1799080739851373, 'changed', NULL, NULL, NULL, NULL, 1, 0, '{"seq":1,"time":"2027-01-04T16:38:59.851373Z","event":"root.create","outcome":"changed","caller":"ca","policy_version":0,"kind":"x509","generation":1,"details":{"key_name":"ca-epmfsla26rmv3u5akqs3la6gbp","purpose":"ca"}}');
INSERT INTO public.ledger VALUES (2, 1799080739855620, 'changed', NULL, NULL, NULL, NULL, 2, 0, '{"seq":2,"time":"2027-01-04T16:38:59.85562Z","event":"ledger.key","outcome":"changed","caller":"ca","policy_version":0,"details":{"key":"mayfly/ledger-w4sc2x2rcdac3tvysngnadpj4i+b8813dba+AZhq1IvjdTBhOVm2ZIa/N/oWGFonG1f5fR1dnS1s227W"}}');
INSERT INTO public.ledger VALUES (3, 1799080740170449, 'changed', NULL, NULL, NULL, NULL, 3, 0, '{"seq":3,"time":"2027-01-04T16:39:00.170449Z","event":"policy.apply","outcome":"changed","caller":"operator/admin","policy_version":1,"details":{"files":"sha256:0f1bf982aaf63b6bbd085981ca4014440224cba96ba49ac06a7162f45c76ff3e","source":"sha256:5e009b948f890aba482044d3a7346332c8a4a35dfa6c7770e547b4a9f09c8baa"}}');
INSERT INTO public.ledger VALUES (4, 1799080740170449, 'changed', NULL, NULL, 'api', NULL, 4, 0, '{"seq":4,"time":"2027-01-04T16:39:00.170449Z","event":"root.create","outcome":"changed","caller":"operator/admin","policy_version":1,"destination":"api","kind":"x509","generation":1,"details":{"key_name":"clients-api-lmaahmbo2e5m6pbwsi2apc6htv","purpose":"clients"}}');
INSERT INTO public.ledger VALUES (5, 1799080740170449, 'changed', NULL, NULL, 'bank', NULL, 5, 0, '{"seq":5,"time":"2027-01-04T16:39:00.170449Z","event":"root.create","outcome":"changed","caller":"operator/admin","policy_version":1,"destination":"bank","kind":"jwt","generation":1,"details":{"key_name":"clients-bank-cjvy6dgql53z43q4znhdnef7g2","purpose":"clients"}}');
INSERT INTO public.ledger VALUES (6, 1799080740170449, 'changed', NULL, NULL, 'closed', NULL, 6, 0, '{"seq":6,"time":"2027-01-04T16:39:00.170449Z","event":"root.create","outcome":"changed","caller":"operator/admin","policy_version":1,"destination":"closed","kind":"x509","generation":1,"details":{"key_name":"clients-closed-7cgxn25a4w6iigfm7nkdzkfhg7","purpose":"clients"}}');
INSERT INTO public.ledger VALUES (7, 1799080740170449, 'changed', NULL, NULL, 'crm', NULL, 7, 0, '{"seq":7,"time":"2027-01-04T16:39:00.170449Z","event":"root.create","outcome":"changed","caller":"operator/admin","policy_version":1,"destination":"crm","kind":"jwt","generation":1,"details":{"key_name":"clients-crm-7zdzxg4sciqj3rcwt6ila3clhg","purpose":"clients"}}');
INSERT INTO public.ledger VALUES (8, 1799080740170449, 'changed', NULL, NULL, 'deploy', NULL, 8, 0, '{"seq":8,"time":"2027-01-04T16:39:00.170449Z","event":"root.create","outcome":"changed","caller":"operator/admin","policy_version":1,"destination":"deploy","kind":"ssh","generation":1,"details":{"key_name":"clients-deploy-ujfyfb3xmp7pghmlsmtoy25x3n","purpose":"clients"}}');
INSERT INTO public.ledger VALUES (9, 1799080740170449, 'changed', NULL, NULL, 'host', NULL, 9, 0, '{"seq":9,"time":"2027-01-04T16:39:00.170449Z","event":"root.create","outcome":"changed","caller":"operator/admin","policy_version":1,"destination":"host","kind":"ssh","generation":1,"details":{"key_name":"clients-host-ztcod7vnfq4tuuwfuwmdkgsycl","purpose":"clients"}}');
INSERT INTO public.ledger VALUES (10, 1799080740170449, 'changed', NULL, NULL, 'report', NULL, 10, 0, '{"seq":10,"time":"2027-01-04T16:39:00.170449Z","event":"root.create","outcome":"changed","caller":"operator/admin","policy_version":1,"destination":"report","kind":"x509","generation":1,"details":{"key_name":"clients-report-sbtsxfzflfju7fkoo6fbtsgq3c","purpose":"clients"}}');
INSERT INTO public.ledger VALUES (11, 1799080740177006, 'changed', NULL, NULL, 'report', '41a2e19185500ed42db70292a96b1a4e4de4', 0, 1799087940000000, '{"seq":11,"time":"2027-01-04T16:39:00.177006Z","event":"issuer.create","outcome":"changed","caller":"ca","policy_version":1,"destination":"report","kind":"x509","serial":"41a2e19185500ed42db70292a96b1a4e4de4","key":"sha256:ba4559d7b306edb9266c3fb0a8d855c1c44f9d6b6aa109fa6054c17c18370599","generation":1,"expires_at":"2027-01-04T18:39:00Z"}');
INSERT INTO public.ledger VALUES (12, 1799080740177006, 'changed', NULL, NULL, 'api', '41a2e1918550673b709960cac9613d2e2464', 0, 1799087940000000, '{"seq":12,"time":"2027-01-04T16:39:00.177006Z","event":"issuer.create","outcome":"changed","caller":"ca","policy_version":1,"destination":"api","kind":"x509","serial":"41a2e1918550673b709960cac9613d2e2464","key":"sha256:0af2140f712d53ccd5e0dadb52a48af5bbea49221d2d67b5e9f6f0fdb361355a","generation":1,"expires_at":"2027-01-04T18:39:00Z"}');
INSERT INTO public.ledger VALUES (13, 1799080740177592, 'changed', NULL, NULL, 'closed', '41a2e1918550f17b7c328897cc868c335601', 0, 1799087940000000, '{"seq":13,"time":"2027-01-04T16:39:00.177592Z","event":"issuer.create","outcome":"changed","caller":"ca","policy_version":1,"destination":"closed","kind":"x509","serial":"41a2e1918550f17b7c328897cc868c335601","key":"sha256:2fa076b78cd3745a008cd4b59e18b9de18bead95a55fefab9e694fa2d8d6799f","generation":1,"expires_at":"2027-01-04T18:39:00Z"}');
INSERT INTO public.ledger VALUES (14, 1799080740207357, 'changed', 'bot', 'lr5nnfk456ondmbu2uawwat24y', NULL, NULL, 14, 1799109540207167, '{"seq":14,"time":"2027-01-04T16:39:00.207357Z","event":"session.start","outcome":"changed","caller":"operator/admin","policy_version":1,"agent":"bot","session":"lr5nnfk456ondmbu2uawwat24y","expires_at":"2027-01-05T00:39:00.207167Z","details":{"anchor.customer":"acme"}}');
INSERT INTO public.ledger VALUES (15, 1799080740216914, 'changed', 'bot', 'lr5nnfk456ondmbu2uawwat24y', NULL, NULL, 15, 0, '{"seq":15,"time":"2027-01-04T16:39:00.216914Z","event":"session.enroll","outcome":"changed","caller":"agent/bot","policy_version":1,"agent":"bot","session":"lr5nnfk456ondmbu2uawwat24y","key":"sha256:b6c265ec5025b589a3a3a365f37bee72cb6ca649d44edd6d1f25453bbb3d17cf"}');
INSERT INTO public.ledger VALUES (16, 1799080740238489, 'changed', 'other-bot', 'b3qsnnm2l3iqz36p53t5idku42', NULL, NULL, 16, 1799109540238326, '{"seq":16,"time":"2027-01-04T16:39:00.238489Z","event":"session.start","outcome":"changed","caller":"operator/admin","policy_version":1,"agent":"other-bot","session":"b3qsnnm2l3iqz36p53t5idku42","expires_at":"2027-01-05T00:39:00.238326Z"}');
INSERT INTO public.ledger VALUES (17, 1799080740250842, 'changed', 'other-bot', 'b3qsnnm2l3iqz36p53t5idku42', NULL, NULL, 17, 0, '{"seq":17,"time":"2027-01-04T16:39:00.250842Z","event":"session.enroll","outcome":"changed","caller":"agent/other-bot","policy_version":1,"agent":"other-bot","session":"b3qsnnm2l3iqz36p53t5idku42","key":"sha256:a00085e452df7ab3582c287fd4f5ef1c3ed1d1e674c973f89ed136aaeee9cba0"}');
INSERT INTO public.ledger VALUES (18, 1799080740271973, 'changed', 'blocked-bot', 'yh3dzvygh6p3646nsc2o2phwlm', NULL, NULL, 18, 1799109540271770, '{"seq":18,"time":"2027-01-04T16:39:00.271973Z","event":"session.start","outcome":"changed","caller":"operator/admin","policy_version":1,"agent":"blocked-bot","session":"yh3dzvygh6p3646nsc2o2phwlm","expires_at":"2027-01-05T00:39:00.27177Z"}');
INSERT INTO public.ledger VALUES (19, 1799080740286795, 'changed', 'blocked-bot', 'yh3dzvygh6p3646nsc2o2phwlm', NULL, NULL, 19, 0, '{"seq":19,"time":"2027-01-04T16:39:00.286795Z","event":"session.enroll","outcome":"changed","caller":"agent/blocked-bot","policy_version":1,"agent":"blocked-bot","session":"yh3dzvygh6p3646nsc2o2phwlm","key":"sha256:4dd7a19c12574763a2e232803f4d8da674c391ac15eb2c7db3a59e8a9bd1c0a8"}');
INSERT INTO public.ledger VALUES (20, 1799080740312358, 'changed', 'bot', 'qb3eczcfhbwr4hzsnqgghnfoxg', NULL, NULL, 20, 1799109540312114, '{"seq":20,"time":"2027-01-04T16:39:00.312358Z","event":"session.start","outcome":"changed","caller":"operator/admin","policy_version":1,"agent":"bot","session":"qb3eczcfhbwr4hzsnqgghnfoxg","expires_at":"2027-01-05T00:39:00.312114Z"}');
INSERT INTO public.ledger VALUES (21, 1799080740324283, 'changed', 'bot', 'qb3eczcfhbwr4hzsnqgghnfoxg', NULL, NULL, 21, 0, '{"seq":21,"time":"2027-01-04T16:39:00.324283Z","event":"session.enroll","outcome":"changed","caller":"agent/bot","policy_version":1,"agent":"bot","session":"qb3eczcfhbwr4hzsnqgghnfoxg","key":"sha256:a61e8714a24fa908de72f13ac391f138d08916e0351c6f80caec4eb7b3ccb9f1"}');
INSERT INTO public.ledger VALUES (22, 1799080740398863, 'changed', 'bot', 'qwz2uzgvdsd3bf4hxxlklkcnrq', NULL, NULL, 22, 1799109540398659, '{"seq":22,"time":"2027-01-04T16:39:00.398863Z","event":"session.start","outcome":"changed","caller":"operator/pki-team/u1","policy_version":1,"agent":"bot","session":"qwz2uzgvdsd3bf4hxxlklkcnrq","expires_at":"2027-01-05T00:39:00.398659Z","details":{"anchor.customer":"acme"}}');
INSERT INTO public.ledger VALUES (23, 1799080740412392, 'changed', 'bot', 'qwz2uzgvdsd3bf4hxxlklkcnrq', NULL, NULL, 23, 0, '{"seq":23,"time":"2027-01-04T16:39:00.412392Z","event":"session.enroll","outcome":"changed","caller":"agent/bot","policy_version":1,"agent":"bot","session":"qwz2uzgvdsd3bf4hxxlklkcnrq","key":"sha256:118741f4fa5bc1a98df7fe2907c4a5c1545040d7356ed764d12523699e638015"}');
INSERT INTO public.ledger VALUES (24, 1799080740439669, 'changed', 'bot', 'lospalspohqgnsdktfca6xl726', NULL, NULL, 24, 1799109540439452, '{"seq":24,"time":"2027-01-04T16:39:00.439669Z","event":"session.start","outcome":"changed","caller":"control-plane/worker","policy_version":1,"agent":"bot","session":"lospalspohqgnsdktfca6xl726","expires_at":"2027-01-05T00:39:00.439452Z","details":{"environment":"prod","platform_session":"sesn_live"}}');
INSERT INTO public.ledger VALUES (25, 1799080740452223, 'changed', 'bot', 'lospalspohqgnsdktfca6xl726', NULL, NULL, 25, 0, '{"seq":25,"time":"2027-01-04T16:39:00.452223Z","event":"session.enroll","outcome":"changed","caller":"agent/bot","policy_version":1,"agent":"bot","session":"lospalspohqgnsdktfca6xl726","key":"sha256:42dba6e1633135327c9fada759c31fe818786e603a99bc1fe6b5beb931955c6a"}');
INSERT INTO public.ledger VALUES (26, 1799080740511591, 'changed', 'ci-bot', 'ag32omdywselqy6zbmpn54hnhw', NULL, NULL, 26, 1799109540511394, '{"seq":26,"time":"2027-01-04T16:39:00.511591Z","event":"session.enroll","outcome":"changed","caller":"workload/corp","policy_version":1,"agent":"ci-bot","session":"ag32omdywselqy6zbmpn54hnhw","key":"sha256:7bafeb9fe556c1aa303c7bc957db6a9068c5e1ec2b7435cd7f99abf876046b8e","expires_at":"2027-01-05T00:39:00.511394Z","details":{"instance":"run_id=\"74\" attempt=\"a \\\"b\\\"\""}}');
INSERT INTO public.ledger VALUES (27, 1799080740532965, 'changed', 'bot', 'mdjrmefn5qi4gx7lv236j5jd6f', NULL, NULL, 27, 1799109540532768, '{"seq":27,"time":"2027-01-04T16:39:00.532965Z","event":"session.start","outcome":"changed","caller":"operator/admin","policy_version":1,"agent":"bot","session":"mdjrmefn5qi4gx7lv236j5jd6f","expires_at":"2027-01-05T00:39:00.532768Z"}');
INSERT INTO public.ledger VALUES (28, 1799080740553319, 'changed', NULL, NULL, 'api', NULL, 28, 0, '{"seq":28,"time":"2027-01-04T16:39:00.553319Z","event":"guard.add","outcome":"changed","caller":"operator/admin","policy_version":1,"destination":"api","details":{"guard":"api.internal","hosts":"api.internal"}}');
INSERT INTO public.ledger VALUES (29, 1799080740564672, 'changed', NULL, NULL, 'api', NULL, 29, 0, '{"seq":29,"time":"2027-01-04T16:39:00.564672Z","event":"guard.enroll","outcome":"changed","caller":"guard/api.internal","policy_version":1,"destination":"api","key":"sha256:b2bb7625879a9b9840aa6cc359f0fa3081539fedd6cda3b267b83e6391251217","details":{"guard":"api.internal"}}');
INSERT INTO public.ledger VALUES (30, 1799080740591017, 'changed', NULL, NULL, 'host', NULL, 30, 0, '{"seq":30,"time":"2027-01-04T16:39:00.591017Z","event":"guard.add","outcome":"changed","caller":"operator/admin","policy_version":1,"destination":"host","details":{"guard":"host.internal","hosts":"host.internal"}}');
INSERT INTO public.ledger VALUES (31, 1799080740601445, 'changed', NULL, NULL, 'host', NULL, 31, 0, '{"seq":31,"time":"2027-01-04T16:39:00.601445Z","event":"guard.enroll","outcome":"changed","caller":"guard/host.internal","policy_version":1,"destination":"host","key":"sha256:4d95165babebb68402dad39a555e23b3a2e414a2c4a8d3ecfe5b7222388fc7d8","details":{"guard":"host.internal"}}');
INSERT INTO public.ledger VALUES (32, 1799080740623410, 'changed', NULL, NULL, 'api', NULL, 32, 0, '{"seq":32,"time":"2027-01-04T16:39:00.62341Z","event":"guard.add","outcome":"changed","caller":"operator/admin","policy_version":1,"destination":"api","details":{"guard":"old.internal","hosts":"old.internal"}}');
INSERT INTO public.ledger VALUES (33, 1799080740634708, 'changed', NULL, NULL, 'api', NULL, 33, 0, '{"seq":33,"time":"2027-01-04T16:39:00.634708Z","event":"guard.enroll","outcome":"changed","caller":"guard/old.internal","policy_version":1,"destination":"api","key":"sha256:2bf6038e2f1d10eba4862549fc7e27b6945fee640389912a55e6f0eae257bd2b","details":{"guard":"old.internal"}}');
INSERT INTO public.ledger VALUES (34, 1799080740681603, 'changed', NULL, NULL, 'api', NULL, 34, 0, '{"seq":34,"time":"2027-01-04T16:39:00.681603Z","event":"guard.remove","outcome":"changed","caller":"operator/admin","policy_version":1,"destination":"api","details":{"guard":"old.internal"}}');
INSERT INTO public.ledger VALUES (35, 1799080740719157, 'issued', 'bot', 'lr5nnfk456ondmbu2uawwat24y', 'api', '41a2e191876e2241763712abc66563b3b565', 0, 1799084340000000, '{"seq":35,"time":"2027-01-04T16:39:00.719157Z","event":"issue","outcome":"issued","caller":"agent/bot","policy_version":1,"from":"127.0.0.1","agent":"bot","session":"lr5nnfk456ondmbu2uawwat24y","destination":"api","rule":"web","kind":"x509","serial":"41a2e191876e2241763712abc66563b3b565","login":"bot","key":"sha256:0789a17cd4dc7d10907a6771b6aeacc40bd0fac12bf9d6d7e126677a603c24b0","generation":1,"expires_at":"2027-01-04T17:39:00Z"}');
INSERT INTO public.ledger VALUES (36, 1799080740748716, 'issued', 'bot', 'lr5nnfk456ondmbu2uawwat24y', 'host', '2579577861966902745', 0, 1799084340000000, '{"seq":36,"time":"2027-01-04T16:39:00.748716Z","event":"issue","outcome":"issued","caller":"agent/bot","policy_version":1,"from":"127.0.0.1","agent":"bot","session":"lr5nnfk456ondmbu2uawwat24y","destination":"host","rule":"shell","kind":"ssh","serial":"2579577861966902745","login":"deploy","key":"sha256:0789a17cd4dc7d10907a6771b6aeacc40bd0fac12bf9d6d7e126677a603c24b0","generation":1,"expires_at":"2027-01-04T17:39:00Z"}');
INSERT INTO public.ledger VALUES (37, 1799080740776347, 'issued', 'other-bot', 'b3qsnnm2l3iqz36p53t5idku42', 'api', '41a2e19187a7369f23eb81ae68af930104c3', 0, 1799084340000000, '{"seq":37,"time":"2027-01-04T16:39:00.776347Z","event":"issue","outcome":"issued","caller":"agent/other-bot","policy_version":1,"from":"127.0.0.1","agent":"other-bot","session":"b3qsnnm2l3iqz36p53t5idku42","destination":"api","rule":"web","kind":"x509","serial":"41a2e19187a7369f23eb81ae68af930104c3","login":"other-bot","key":"sha256:0789a17cd4dc7d10907a6771b6aeacc40bd0fac12bf9d6d7e126677a603c24b0","generation":1,"expires_at":"2027-01-04T17:39:00Z"}');
INSERT INTO public.ledger VALUES (38, 1799080740803091, 'issued', 'other-bot', 'b3qsnnm2l3iqz36p53t5idku42', 'host', '13704310340754881683', 0, 1799084340000000, '{"seq":38,"time":"2027-01-04T16:39:00.803091Z","event":"issue","outcome":"issued","caller":"agent/other-bot","policy_version":1,"from":"127.0.0.1","agent":"other-bot","session":"b3qsnnm2l3iqz36p53t5idku42","destination":"host","rule":"shell","kind":"ssh","serial":"13704310340754881683","login":"deploy","key":"sha256:0789a17cd4dc7d10907a6771b6aeacc40bd0fac12bf9d6d7e126677a603c24b0","generation":1,"expires_at":"2027-01-04T17:39:00Z"}');
INSERT INTO public.ledger VALUES (39, 1799080740831006, 'issued', 'blocked-bot', 'yh3dzvygh6p3646nsc2o2phwlm', 'api', '41a2e19187de5041eb2412376fbef070fab0', 0, 1799084340000000, '{"seq":39,"time":"2027-01-04T16:39:00.831006Z","event":"issue","outcome":"issued","caller":"agent/blocked-bot","policy_version":1,"from":"127.0.0.1","agent":"blocked-bot","session":"yh3dzvygh6p3646nsc2o2phwlm","destination":"api","rule":"web","kind":"x509","serial":"41a2e19187de5041eb2412376fbef070fab0","login":"blocked-bot","key":"sha256:0789a17cd4dc7d10907a6771b6aeacc40bd0fac12bf9d6d7e126677a603c24b0","generation":1,"expires_at":"2027-01-04T17:39:00Z"}');
INSERT INTO public.ledger VALUES (56, 1799080741315357, 'changed', 'bot', 'lr5nnfk456ondmbu2uawwat24y', 'bank', NULL, 56, 1799082542000000, '{"seq":56,"time":"2027-01-04T16:39:01.315357Z","event":"approval.request","outcome":"changed","caller":"agent/bot","policy_version":1,"from":"127.0.0.1","agent":"bot","session":"lr5nnfk456ondmbu2uawwat24y","destination":"bank","rule":"payments","expires_at":"2027-01-04T17:09:02Z","details":{"approval":"hxq2fniaosdy6wxyw32ejr4gqx","param.amount":"4","param.recipient":"acme","why":"an invoice"}}');
INSERT INTO public.ledger VALUES (40, 1799080740860283, 'issued', 'bot', 'qb3eczcfhbwr4hzsnqgghnfoxg', 'api', '41a2e19187fbe16a2a8b9f71c97e759782f3', 0, 1799084340000000, '{"seq":40,"time":"2027-01-04T16:39:00.860283Z","event":"issue","outcome":"issued","caller":"agent/bot","policy_version":1,"from":"127.0.0.1","agent":"bot","session":"qb3eczcfhbwr4hzsnqgghnfoxg","destination":"api","rule":"web","kind":"x509","serial":"41a2e19187fbe16a2a8b9f71c97e759782f3","login":"bot","key":"sha256:0789a17cd4dc7d10907a6771b6aeacc40bd0fac12bf9d6d7e126677a603c24b0","generation":1,"expires_at":"2027-01-04T17:39:00Z"}');
INSERT INTO public.ledger VALUES (41, 1799080740887612, 'issued', 'bot', 'lospalspohqgnsdktfca6xl726', 'api', '41a2e1918816dde4ebdb7dc709f75ce5a1df', 0, 1799084340000000, '{"seq":41,"time":"2027-01-04T16:39:00.887612Z","event":"issue","outcome":"issued","caller":"agent/bot","policy_version":1,"from":"127.0.0.1","agent":"bot","session":"lospalspohqgnsdktfca6xl726","destination":"api","rule":"web","kind":"x509","serial":"41a2e1918816dde4ebdb7dc709f75ce5a1df","login":"bot","key":"sha256:0789a17cd4dc7d10907a6771b6aeacc40bd0fac12bf9d6d7e126677a603c24b0","generation":1,"expires_at":"2027-01-04T17:39:00Z"}');
INSERT INTO public.ledger VALUES (42, 1799080740911551, 'issued', 'bot', 'lr5nnfk456ondmbu2uawwat24y', 'api', '41a2e191882f2c402a84d6de5348d92693a9', 0, 1799084340000000, '{"seq":42,"time":"2027-01-04T16:39:00.911551Z","event":"issue","outcome":"issued","caller":"agent/bot","policy_version":1,"from":"127.0.0.1","agent":"bot","session":"lr5nnfk456ondmbu2uawwat24y","destination":"api","rule":"web","kind":"x509","serial":"41a2e191882f2c402a84d6de5348d92693a9","login":"bot","key":"sha256:0789a17cd4dc7d10907a6771b6aeacc40bd0fac12bf9d6d7e126677a603c24b0","generation":1,"expires_at":"2027-01-04T17:39:00Z"}');
INSERT INTO public.ledger VALUES (43, 1799080740933881, 'issued', 'bot', 'lr5nnfk456ondmbu2uawwat24y', 'host', '15151689440366498409', 0, 1799084340000000, '{"seq":43,"time":"2027-01-04T16:39:00.933881Z","event":"issue","outcome":"issued","caller":"agent/bot","policy_version":1,"from":"127.0.0.1","agent":"bot","session":"lr5nnfk456ondmbu2uawwat24y","destination":"host","rule":"shell","kind":"ssh","serial":"15151689440366498409","login":"deploy","key":"sha256:0789a17cd4dc7d10907a6771b6aeacc40bd0fac12bf9d6d7e126677a603c24b0","generation":1,"expires_at":"2027-01-04T17:39:00Z"}');
INSERT INTO public.ledger VALUES (44, 1799080740961756, 'issued', 'bot', 'lr5nnfk456ondmbu2uawwat24y', 'report', '41a2e1918860488970b7cc5f35e7f02778ae', 0, 1799084340000000, '{"seq":44,"time":"2027-01-04T16:39:00.961756Z","event":"issue","outcome":"issued","caller":"agent/bot","policy_version":1,"from":"127.0.0.1","agent":"bot","session":"lr5nnfk456ondmbu2uawwat24y","destination":"report","rule":"reports","kind":"x509","serial":"41a2e1918860488970b7cc5f35e7f02778ae","login":"bot","key":"sha256:0789a17cd4dc7d10907a6771b6aeacc40bd0fac12bf9d6d7e126677a603c24b0","generation":1,"expires_at":"2027-01-04T17:39:00Z"}');
INSERT INTO public.ledger VALUES (45, 1799080741000551, 'issued', 'bot', 'lr5nnfk456ondmbu2uawwat24y', 'crm', '41a2e1918887ef1887636f3493d660d3626b', 0, 1799084340000000, '{"seq":45,"time":"2027-01-04T16:39:01.000551Z","event":"issue","outcome":"issued","caller":"agent/bot","policy_version":1,"from":"127.0.0.1","agent":"bot","session":"lr5nnfk456ondmbu2uawwat24y","destination":"crm","rule":"refunds","kind":"jwt","serial":"41a2e1918887ef1887636f3493d660d3626b","login":"bot","generation":1,"expires_at":"2027-01-04T17:39:00Z","details":{"param.amount":"100","param.customer":"acme","param.order":"A-1"}}');
INSERT INTO public.ledger VALUES (46, 1799080741043462, 'verified', 'bot', 'lr5nnfk456ondmbu2uawwat24y', 'host', '2579577861966902745', 46, 0, '{"seq":46,"time":"2027-01-04T16:39:01.043462Z","event":"command","outcome":"verified","caller":"guard/host.internal","policy_version":1,"agent":"bot","session":"lr5nnfk456ondmbu2uawwat24y","destination":"host","serial":"2579577861966902745","login":"deploy","details":{"command":"sleep 600","guard":"host.internal"}}');
INSERT INTO public.ledger VALUES (47, 1799080741064827, 'changed', NULL, NULL, 'host', NULL, 47, 0, '{"seq":47,"time":"2027-01-04T16:39:01.064827Z","event":"root.create","outcome":"changed","caller":"guard/host.internal","policy_version":1,"destination":"host","kind":"ssh","generation":1,"details":{"key_name":"hosts-host-wworcjtnxec3rddyjqk65tk7ck","purpose":"hosts"}}');
INSERT INTO public.ledger VALUES (48, 1799080741066389, 'issued', NULL, NULL, 'host', '3627438172581226516', 0, 1799167141000000, '{"seq":48,"time":"2027-01-04T16:39:01.066389Z","event":"host.issue","outcome":"issued","caller":"guard/host.internal","policy_version":1,"destination":"host","kind":"ssh","serial":"3627438172581226516","key":"sha256:0789a17cd4dc7d10907a6771b6aeacc40bd0fac12bf9d6d7e126677a603c24b0","generation":1,"expires_at":"2027-01-05T16:39:01Z","details":{"guard":"host.internal","hosts":"host.internal"}}');
INSERT INTO public.ledger VALUES (49, 1799080741090309, 'refused', 'bot', 'lr5nnfk456ondmbu2uawwat24y', 'crm', NULL, 49, 0, '{"seq":49,"time":"2027-01-04T16:39:01.090309Z","event":"issue","outcome":"refused","caller":"agent/bot","policy_version":1,"from":"127.0.0.1","agent":"bot","session":"lr5nnfk456ondmbu2uawwat24y","destination":"crm","rule":"refunds","reason":"PARAM_REFUSED","details":{"check":"assert","field":"amount","value.hash":"48d67546e38664a875bed12485311f7d","value.masked":"9*****"}}');
INSERT INTO public.ledger VALUES (50, 1799080741109837, 'refused', 'bot', 'lr5nnfk456ondmbu2uawwat24y', 'made-up', NULL, 50, 0, '{"seq":50,"time":"2027-01-04T16:39:01.109837Z","event":"issue","outcome":"refused","caller":"agent/bot","policy_version":1,"from":"127.0.0.1","agent":"bot","session":"lr5nnfk456ondmbu2uawwat24y","destination":"made-up","reason":"NOT_GRANTED"}');
INSERT INTO public.ledger VALUES (51, 1799080741143673, 'changed', 'bot', 'lr5nnfk456ondmbu2uawwat24y', 'bank', NULL, 51, 1799082542000000, '{"seq":51,"time":"2027-01-04T16:39:01.143673Z","event":"approval.request","outcome":"changed","caller":"agent/bot","policy_version":1,"from":"127.0.0.1","agent":"bot","session":"lr5nnfk456ondmbu2uawwat24y","destination":"bank","rule":"payments","expires_at":"2027-01-04T17:09:02Z","details":{"approval":"cht5n2srmw57nsur4krjzdnfie","param.amount":"1","param.recipient":"acme","why":"an invoice"}}');
INSERT INTO public.ledger VALUES (52, 1799080741196278, 'changed', 'bot', 'lr5nnfk456ondmbu2uawwat24y', 'bank', NULL, 52, 1799082542000000, '{"seq":52,"time":"2027-01-04T16:39:01.196278Z","event":"approval.request","outcome":"changed","caller":"agent/bot","policy_version":1,"from":"127.0.0.1","agent":"bot","session":"lr5nnfk456ondmbu2uawwat24y","destination":"bank","rule":"payments","expires_at":"2027-01-04T17:09:02Z","details":{"approval":"433ipdjpmv6xez2b2zwdjtws6h","param.amount":"2","param.recipient":"acme","why":"an invoice"}}');
INSERT INTO public.ledger VALUES (53, 1799080741237641, 'changed', 'bot', 'lr5nnfk456ondmbu2uawwat24y', 'bank', NULL, 53, 1799082542000000, '{"seq":53,"time":"2027-01-04T16:39:01.237641Z","event":"approval.approve","outcome":"changed","caller":"approver/finance","policy_version":1,"agent":"bot","session":"lr5nnfk456ondmbu2uawwat24y","destination":"bank","rule":"payments","expires_at":"2027-01-04T17:09:02Z","details":{"approval":"433ipdjpmv6xez2b2zwdjtws6h","asked_as":"52"}}');
INSERT INTO public.ledger VALUES (54, 1799080741255461, 'changed', 'bot', 'lr5nnfk456ondmbu2uawwat24y', 'bank', NULL, 54, 1799082542000000, '{"seq":54,"time":"2027-01-04T16:39:01.255461Z","event":"approval.request","outcome":"changed","caller":"agent/bot","policy_version":1,"from":"127.0.0.1","agent":"bot","session":"lr5nnfk456ondmbu2uawwat24y","destination":"bank","rule":"payments","expires_at":"2027-01-04T17:09:02Z","details":{"approval":"xn4lo7iewo46lmop36p325oc2x","param.amount":"3","param.recipient":"acme","why":"an invoice"}}');
INSERT INTO public.ledger VALUES (55, 1799080741295571, 'changed', 'bot', 'lr5nnfk456ondmbu2uawwat24y', 'bank', NULL, 55, 1799087942000000, '{"seq":55,"time":"2027-01-04T16:39:01.295571Z","event":"approval.approve","outcome":"changed","caller":"approver/finance","policy_version":1,"agent":"bot","session":"lr5nnfk456ondmbu2uawwat24y","destination":"bank","rule":"payments","expires_at":"2027-01-04T18:39:02Z","details":{"approval":"xn4lo7iewo46lmop36p325oc2x","asked_as":"54","period":"2h0m0s"}}');
INSERT INTO public.ledger VALUES (57, 1799080741353696, 'changed', 'bot', 'lr5nnfk456ondmbu2uawwat24y', 'bank', NULL, 57, 1799082542000000, '{"seq":57,"time":"2027-01-04T16:39:01.353696Z","event":"approval.deny","outcome":"changed","caller":"approver/finance","policy_version":1,"agent":"bot","session":"lr5nnfk456ondmbu2uawwat24y","destination":"bank","rule":"payments","expires_at":"2027-01-04T17:09:02Z","details":{"approval":"hxq2fniaosdy6wxyw32ejr4gqx","asked_as":"56"}}');
INSERT INTO public.ledger VALUES (58, 1799080741373490, 'changed', 'bot', 'lr5nnfk456ondmbu2uawwat24y', 'bank', NULL, 58, 1799082542000000, '{"seq":58,"time":"2027-01-04T16:39:01.37349Z","event":"approval.request","outcome":"changed","caller":"agent/bot","policy_version":1,"from":"127.0.0.1","agent":"bot","session":"lr5nnfk456ondmbu2uawwat24y","destination":"bank","rule":"payments","expires_at":"2027-01-04T17:09:02Z","details":{"approval":"mtxx7abcmksgmrmmce2ht6m3wl","param.amount":"5","param.recipient":"acme","why":"an invoice"}}');
INSERT INTO public.ledger VALUES (59, 1799080741415168, 'changed', 'bot', 'lr5nnfk456ondmbu2uawwat24y', 'bank', NULL, 59, 1799082542000000, '{"seq":59,"time":"2027-01-04T16:39:01.415168Z","event":"approval.approve","outcome":"changed","caller":"approver/finance","policy_version":1,"agent":"bot","session":"lr5nnfk456ondmbu2uawwat24y","destination":"bank","rule":"payments","expires_at":"2027-01-04T17:09:02Z","details":{"approval":"mtxx7abcmksgmrmmce2ht6m3wl","asked_as":"58"}}');
INSERT INTO public.ledger VALUES (60, 1799080741434620, 'issued', 'bot', 'lr5nnfk456ondmbu2uawwat24y', 'bank', '41a2e1918a394c9b41adb4f3460881c19168', 0, 1799084341000000, '{"seq":60,"time":"2027-01-04T16:39:01.43462Z","event":"issue","outcome":"issued","caller":"agent/bot","policy_version":1,"from":"127.0.0.1","agent":"bot","session":"lr5nnfk456ondmbu2uawwat24y","destination":"bank","rule":"payments","kind":"jwt","serial":"41a2e1918a394c9b41adb4f3460881c19168","login":"bot","generation":1,"expires_at":"2027-01-04T17:39:01Z","details":{"approval":"mtxx7abcmksgmrmmce2ht6m3wl","approved_by":"approver/finance","param.amount":"5","param.recipient":"acme","why":"an invoice"}}');
INSERT INTO public.ledger VALUES (61, 1799080741453927, 'changed', 'bot', 'lr5nnfk456ondmbu2uawwat24y', 'deploy', NULL, 61, 1799082542000000, '{"seq":61,"time":"2027-01-04T16:39:01.453927Z","event":"approval.request","outcome":"changed","caller":"agent/bot","policy_version":1,"from":"127.0.0.1","agent":"bot","session":"lr5nnfk456ondmbu2uawwat24y","destination":"deploy","rule":"releases","expires_at":"2027-01-04T17:09:02Z","details":{"approval":"kxhancv6pirfyvaaaixfxworfh","param.branch":"release/1.2","param.tenant":"acme"}}');
INSERT INTO public.ledger VALUES (62, 1799080741491681, 'changed', 'bot', 'lr5nnfk456ondmbu2uawwat24y', 'deploy', NULL, 62, 1799082542000000, '{"seq":62,"time":"2027-01-04T16:39:01.491681Z","event":"approval.approve","outcome":"changed","caller":"approver/finance","policy_version":1,"agent":"bot","session":"lr5nnfk456ondmbu2uawwat24y","destination":"deploy","rule":"releases","expires_at":"2027-01-04T17:09:02Z","details":{"approval":"kxhancv6pirfyvaaaixfxworfh","asked_as":"61"}}');
INSERT INTO public.ledger VALUES (63, 1799080741511403, 'changed', 'bot', 'qwz2uzgvdsd3bf4hxxlklkcnrq', 'bank', NULL, 63, 1799082542000000, '{"seq":63,"time":"2027-01-04T16:39:01.511403Z","event":"approval.request","outcome":"changed","caller":"agent/bot","policy_version":1,"from":"127.0.0.1","agent":"bot","session":"qwz2uzgvdsd3bf4hxxlklkcnrq","destination":"bank","rule":"payments","expires_at":"2027-01-04T17:09:02Z","details":{"approval":"qlgfc2kdqrnvow2gips7vpkgoy","param.amount":"6","param.recipient":"acme","why":"an invoice"}}');
INSERT INTO public.ledger VALUES (64, 1799080741571590, 'changed', 'bot', 'lr5nnfk456ondmbu2uawwat24y', 'api', '41a2e191882f2c402a84d6de5348d92693a9', 64, 0, '{"seq":64,"time":"2027-01-04T16:39:01.57159Z","event":"revoke","outcome":"changed","caller":"operator/admin","policy_version":1,"agent":"bot","session":"lr5nnfk456ondmbu2uawwat24y","destination":"api","serial":"41a2e191882f2c402a84d6de5348d92693a9","details":{"by":"serial"}}');
INSERT INTO public.ledger VALUES (65, 1799080741605676, 'changed', 'bot', 'lr5nnfk456ondmbu2uawwat24y', 'host', '15151689440366498409', 65, 0, '{"seq":65,"time":"2027-01-04T16:39:01.605676Z","event":"revoke","outcome":"changed","caller":"operator/admin","policy_version":1,"agent":"bot","session":"lr5nnfk456ondmbu2uawwat24y","destination":"host","serial":"15151689440366498409","details":{"by":"serial"}}');
INSERT INTO public.ledger VALUES (66, 1799080741622647, 'changed', 'blocked-bot', NULL, NULL, NULL, 66, 0, '{"seq":66,"time":"2027-01-04T16:39:01.622647Z","event":"revoke","outcome":"changed","caller":"operator/admin","policy_version":1,"agent":"blocked-bot","details":{"by":"agent"}}');
INSERT INTO public.ledger VALUES (67, 1799080741638878, 'changed', NULL, NULL, 'closed', NULL, 67, 0, '{"seq":67,"time":"2027-01-04T16:39:01.638878Z","event":"revoke","outcome":"changed","caller":"operator/admin","policy_version":1,"destination":"closed","details":{"by":"destination"}}');
INSERT INTO public.ledger VALUES (68, 1799080741673078, 'changed', 'bot', 'qb3eczcfhbwr4hzsnqgghnfoxg', NULL, NULL, 68, 0, '{"seq":68,"time":"2027-01-04T16:39:01.673078Z","event":"session.end","outcome":"changed","caller":"operator/admin","policy_version":1,"agent":"bot","session":"qb3eczcfhbwr4hzsnqgghnfoxg"}');
INSERT INTO public.ledger VALUES (69, 1799080741692460, 'changed', NULL, NULL, 'host', NULL, 69, 0, '{"seq":69,"time":"2027-01-04T16:39:01.69246Z","event":"root.stage","outcome":"changed","caller":"operator/admin","policy_version":1,"destination":"host","kind":"ssh","generation":2,"details":{"key_name":"clients-host-rujlzw4i5rovc5vauw4st3fyp4","purpose":"clients"}}');
INSERT INTO public.ledger VALUES (70, 1799080741721893, 'verified', NULL, NULL, NULL, NULL, 70, 0, '{"seq":70,"time":"2027-01-04T16:39:01.721893Z","event":"webhook","outcome":"verified","caller":"control-plane/worker","policy_version":1,"details":{"environment":"prod","id":"whe_S3OSAN3IX7C3E3ZZJHH3LSBID7","secret":"1","subject":"sesn_deleted","type":"session.deleted","version":"2027-01-04T16:38:59Z"}}');
INSERT INTO public.ledger VALUES (71, 1799080741738680, 'verified', NULL, NULL, NULL, NULL, 71, 0, '{"seq":71,"time":"2027-01-04T16:39:01.73868Z","event":"webhook","outcome":"verified","caller":"platform/prod","policy_version":1,"details":{"environment":"prod","id":"whe_S3OSAN3IX7C3E3ZZJHH3LSBID7","secret":"1","subject":"sesn_deleted","type":"session.deleted","version":"2027-01-04T16:38:59Z"}}');


--
-- Data for Name: migrations; Type: TABLE DATA; Schema: public; Owner: -
--

INSERT INTO public.migrations VALUES (1);


--
-- Data for Name: origins; Type: TABLE DATA; Schema: public; Owner: -
--

INSERT INTO public.origins VALUES ('platform/prod/sesn_live', 'lospalspohqgnsdktfca6xl726', NULL);
INSERT INTO public.origins VALUES ('workload/sha256:8d7c5de98b08e9519184bfef53f7b903f665fd7db70461a681aeb4e22b6d4d74', 'ag32omdywselqy6zbmpn54hnhw', NULL);
INSERT INTO public.origins VALUES ('platform/prod/sesn_deleted', '', 1801672741721893);


--
-- Data for Name: pins; Type: TABLE DATA; Schema: public; Owner: -
--

INSERT INTO public.pins VALUES (14, 'order', 'A-1');


--
-- Data for Name: policies; Type: TABLE DATA; Schema: public; Owner: -
--

INSERT INTO public.policies VALUES (1, '\x64657374696e6174696f6e733a0a20206170693a207b6b696e643a20783530392c20686f7374733a205b6170692e696e7465726e616c2c206f6c642e696e7465726e616c5d2c207365727665725f63613a207365727665722d63612e70656d7d0a2020636c6f7365643a207b6b696e643a20783530397d0a2020686f73743a207b6b696e643a207373682c20686f7374733a205b686f73742e696e7465726e616c5d7d0a20206465706c6f793a207b6b696e643a207373687d0a202063726d3a207b6b696e643a206a77742c2061756469656e63653a202268747470733a2f2f63726d2e61636d652e6578616d706c65227d0a202062616e6b3a207b6b696e643a206a77742c2061756469656e63653a202268747470733a2f2f62616e6b2e61636d652e6578616d706c65227d0a20207265706f72743a207b6b696e643a20783530397d0a6167656e74733a0a2020626f743a207b7d0a20206f746865722d626f743a207b7d0a2020626c6f636b65642d626f743a207b7d0a202063692d626f743a0a20202020776f726b6c6f6164733a205b7b6973737565723a20636f72702c20636c61696d733a207b7375623a2063697d2c20696e7374616e63653a205b72756e5f69642c20617474656d70745d7d5d0a636f6e74726f6c5f706c616e65733a0a2020776f726b65723a207b6b65793a206d667075625f4d466b77457759484b6f5a497a6a3043415159494b6f5a497a6a304441516344516741454e774d65456b434f4c4a77744a544837393664374e5253564e557976643647667136464f57554671557344534e744f425f35346b7977394f673078625a796f31364754776474527a4b794a4679466b724362493354412c206167656e74733a205b626f745d2c20656e7669726f6e6d656e74733a205b70726f645d7d0a617070726f766572733a0a202066696e616e63653a207b6b65793a206d667075625f4d466b77457759484b6f5a497a6a3043415159494b6f5a497a6a30444151634451674145507730754967585a3875555f764c6842437246744b34744930716f374b594f31304f56617967474c7179366f336f4a48566f3734657164714158795a746b5263426c4746326c6d315f6934466c54326a6c6f6e356b677d0a202061646d696e3a207b6b65793a206d667075625f4d466b77457759484b6f5a497a6a3043415159494b6f5a497a6a30444151634451674145597a443242516276553536466f6e466f31534e6f6c62574965627950623442424e377479747a6e377534314a7442574164705950684d5861725641724d745f6776684e614d30796a34345a48726e48734f36436973777d0a20206c656164733a207b6973737565723a20636f72702c20636c61696d733a207b67726f7570733a206c656164737d7d0a6772616e74733a0a20202d207b6e616d653a207765622c2077686f3a205b626f742c206f746865722d626f742c20626c6f636b65642d626f742c2063692d626f745d2c20776861743a205b6170692c20636c6f7365645d2c20686f773a207b74746c3a2031687d7d0a20202d207b6e616d653a207368656c6c2c2077686f3a205b626f742c206f746865722d626f745d2c20776861743a205b686f73745d2c20686f773a207b6c6f67696e3a206465706c6f792c2074746c3a2031687d7d0a20202d207b6e616d653a207265706f7274732c2077686f3a205b626f745d2c20776861743a205b7265706f72745d2c2072657175697265733a205b6170695d2c20686f773a207b71756f74613a20312c2074746c3a2031687d7d0a20202d206e616d653a20726566756e64730a2020202077686f3a205b626f745d0a20202020776861743a205b63726d5d0a20202020706172616d733a0a202020202020637573746f6d65723a207b62696e643a2073657373696f6e2e616e63686f72732e637573746f6d65727d0a2020202020206f726465723a207b70696e3a20747275657d0a202020202020616d6f756e743a207b747970653a20696e742c206173736572743a202276616c7565203e20302026262076616c7565203c3d2035303030227d0a20202020686f773a207b71756f74613a20322c2074746c3a2031687d0a20202d206e616d653a207061796d656e74730a2020202077686f3a205b626f745d0a20202020776861743a205b62616e6b5d0a20202020706172616d733a0a202020202020726563697069656e743a207b62696e643a2073657373696f6e2e616e63686f72732e637573746f6d65727d0a202020202020616d6f756e743a207b747970653a20696e742c206173736572743a202276616c7565203e2030227d0a20202020686f773a207b636f6e6669726d3a205b6c656164732c2066696e616e63652c2061646d696e5d2c2074746c3a2031687d0a20202d206e616d653a2072656c65617365730a2020202077686f3a205b626f745d0a20202020776861743a205b6465706c6f795d0a20202020706172616d733a0a20202020202074656e616e743a207b62696e643a2073657373696f6e2e616e63686f72732e637573746f6d65727d0a2020202020206272616e63683a207b6173736572743a202276616c75652e6d61746368657328275e72656c656173652f5b302d392e5d2b242729227d0a20202020686f773a0a2020202020206c6f67696e3a20227b7b74656e616e747d7d220a202020202020636f6d6d616e643a20222f7573722f6c6f63616c2f62696e2f72656c65617365202d2d6272616e63683d7b7b6272616e63687d7d220a202020202020657874656e73696f6e733a205b7065726d69742d757365722d72632c207065726d69742d7074795d0a202020202020736f757263655f616464726573733a205b3139322e302e322e302f32342c2031302e302e302e315d0a202020202020636f6e6669726d3a205b66696e616e63655d0a', '{"server-ca.pem":"-----BEGIN CERTIFICATE-----\nMIIB6DCCAY6gAwIBAgISQaLhkYQJcJiYtaNYdlZgBuBoMAoGCCqGSM49BAMCMEcx\nDzANBgNVBAoTBk1heWZseTE0MDIGA1UEAxMrTWF5Zmx5IGNhIHJvb3QgMSByNDRq\nNWZyaXB4a2V4dnF3cG12emd0bWV6ajAeFw0yNzAxMDQxNjM4MjlaFw0zNzAxMDEx\nNjM4NTlaMEcxDzANBgNVBAoTBk1heWZseTE0MDIGA1UEAxMrTWF5Zmx5IGNhIHJv\nb3QgMSByNDRqNWZyaXB4a2V4dnF3cG12emd0bWV6ajBZMBMGByqGSM49AgEGCCqG\nSM49AwEHA0IABAHUXyj6XyBDMWf52Dbo51ls/ivlTYnFC9Cji2IFmqZDTAbMmgra\ndBjXf/XHbWehmO7evdqoUDzlHoL3Mn0V5OqjWjBYMA4GA1UdDwEB/wQEAwIBBjAT\nBgNVHSUEDDAKBggrBgEFBQcDATASBgNVHRMBAf8ECDAGAQH/AgEBMB0GA1UdDgQW\nBBTngPHKfncCawj5oCsuz62YBZmrPzAKBggqhkjOPQQDAgNIADBFAiBixIp6+bFt\nP0Ils7/z0ipVUGAwFttY3fUpHAgHSdEYRwIhAJ6WqI4MBFSqTb1DIZ/wVrnBYF0f\nhElUn+9+OZynyYZ+\n-----END CERTIFICATE-----\n"}');


--
-- Data for Name: receipts; Type: TABLE DATA; Schema: public; Owner: -
--

INSERT INTO public.receipts VALUES ('sha256:934d5b2fc2dc909d468bb279f2fa035b8f8c71d62329f3337021a2708dbeb74e', '{"serial":"41a2e1918860488970b7cc5f35e7f02778ae","generation":1,"expires_at":"2027-01-04T17:39:00Z","chain":["MIICOjCCAeCgAwIBAgISQaLhkYhgSIlwt8xfNefwJ3iuMAoGCCqGSM49BAMCMFUxDzANBgNVBAoTBk1heWZseTEPMA0GA1UECxMGcmVwb3J0MTEwLwYDVQQDEyhNYXlmbHkgaXNzdWVyIDc2aWI3cHJ4cnV0eGhkc3V2ZHc3YXBtZGVtMB4XDTI3MDEwNDE2MzgzMFoXDTI3MDEwNDE3MzkwMFowHzEPMA0GA1UECxMGcmVwb3J0MQwwCgYDVQQDEwNib3QwWTATBgcqhkjOPQIBBggqhkjOPQMBBwNCAARxOTqB+DGmkE20l/PzOF6/nrMFEthGpFaqwXkGASlZLGW36r9EYcqwfiIrn97w/kUhZLt1hs6TagVNOu6Q4XbVo4HFMIHCMA4GA1UdDwEB/wQEAwIHgDATBgNVHSUEDDAKBggrBgEFBQcDAjAMBgNVHRMBAf8EAjAAMB0GA1UdDgQWBBQHiaF81Nx9EJB6Z3G2rqzEC9D6wTAfBgNVHSMEGDAWgBTVEdxFneq8uMEuFZKHtQKLg/turjBNBgNVHREERjBEhkJzcGlmZmU6Ly9hY21lLmV4YW1wbGUvYWdlbnQvYm90L3Nlc3Npb24vbHI1bm5mazQ1Nm9uZG1idTJ1YXd3YXQyNHkwCgYIKoZIzj0EAwIDSAAwRQIhAPjTMBia2paDw3ht9HWe2ZmOB3Sr0sqMgzU/IB9CX/IUAiBWwoQJPBfWb6+BD2mN3LVylJ5puBxdINDA4hD38aew4Q==","MIICLTCCAdOgAwIBAgISQaLhkYVQDtQttwKSqWsaTk3kMAoGCCqGSM49BAMCMF0xDzANBgNVBAoTBk1heWZseTEPMA0GA1UECxMGcmVwb3J0MTkwNwYDVQQDEzBNYXlmbHkgY2xpZW50cyByb290IDEganhtbWk0eWF2ZzJxdGNtcWs2N200eWNwc3IwHhcNMjcwMTA0MTYzODMwWhcNMjcwMTA0MTgzOTAwWjBVMQ8wDQYDVQQKEwZNYXlmbHkxDzANBgNVBAsTBnJlcG9ydDExMC8GA1UEAxMoTWF5Zmx5IGlzc3VlciA3NmliN3ByeHJ1dHhoZHN1dmR3N2FwbWRlbTBZMBMGByqGSM49AgEGCCqGSM49AwEHA0IABChKWe95IS7stvxz6GJzcdft+WQ1p4XQfEpDk4Ey3sWF+pXiRAgT0dbklji+vny9LIW+Ur/jdGZ30EZkM4ygx4mjezB5MA4GA1UdDwEB/wQEAwIBBjATBgNVHSUEDDAKBggrBgEFBQcDAjASBgNVHRMBAf8ECDAGAQH/AgEAMB0GA1UdDgQWBBTVEdxFneq8uMEuFZKHtQKLg/turjAfBgNVHSMEGDAWgBRUdidtG1hQOBp1TUw+NXPGvmDrzjAKBggqhkjOPQQDAgNIADBFAiBRrmeeW0NpXoCac0sZ5Yyoov0cwA/lsIv3Pf2yC/9opAIhAPb13NP8feavZ5yAuBAFcH/taw1+MKDHxOC6I+8bFUrD"]}', 1799084340000000);
INSERT INTO public.receipts VALUES ('sha256:31b301b49847c88879c3f41ddca27a8ada38e27884092a26e1df5842eccd838b', '{"serial":"41a2e1918887ef1887636f3493d660d3626b","generation":1,"expires_at":"2027-01-04T17:39:00Z","claims":"eyJpc3MiOiJodHRwczovLzEyNy4wLjAuMToxNzQ0NC9qd3Qva3JnczJlb3ZhdjNvYXV1NTRuYnZpN3Z6ZG4iLCJzdWIiOiJzcGlmZmU6Ly9hY21lLmV4YW1wbGUvYWdlbnQvYm90L3Nlc3Npb24vbHI1bm5mazQ1Nm9uZG1idTJ1YXd3YXQyNHkiLCJhdWQiOiJodHRwczovL2NybS5hY21lLmV4YW1wbGUiLCJpYXQiOjE3OTkwODA3NDAsIm5iZiI6MTc5OTA4MDc0MCwiZXhwIjoxNzk5MDg0MzQwLCJqdGkiOiI0MWEyZTE5MTg4ODdlZjE4ODc2MzZmMzQ5M2Q2NjBkMzYyNmIiLCJhZ2VudCI6ImJvdCIsInNlc3Npb24iOiJscjVubmZrNDU2b25kbWJ1MnVhd3dhdDI0eSIsInBhcmFtcyI6eyJhbW91bnQiOjEwMCwiY3VzdG9tZXIiOiJhY21lIiwib3JkZXIiOiJBLTEifX0="}', 1799084340000000);
INSERT INTO public.receipts VALUES ('sha256:465bb753c8225c65c4f10185515b6a0376e7adebce5d5ef33d0f5576619ec8c0', '{"serial":"41a2e1918a394c9b41adb4f3460881c19168","generation":1,"expires_at":"2027-01-04T17:39:01Z","claims":"eyJpc3MiOiJodHRwczovLzEyNy4wLjAuMToxNzQ0NC9qd3QvZDRwM3R4YWpndW95M29sczNmcmxia295ZmUiLCJzdWIiOiJzcGlmZmU6Ly9hY21lLmV4YW1wbGUvYWdlbnQvYm90L3Nlc3Npb24vbHI1bm5mazQ1Nm9uZG1idTJ1YXd3YXQyNHkiLCJhdWQiOiJodHRwczovL2JhbmsuYWNtZS5leGFtcGxlIiwiaWF0IjoxNzk5MDgwNzQxLCJuYmYiOjE3OTkwODA3NDEsImV4cCI6MTc5OTA4NDM0MSwianRpIjoiNDFhMmUxOTE4YTM5NGM5YjQxYWRiNGYzNDYwODgxYzE5MTY4IiwiYWdlbnQiOiJib3QiLCJzZXNzaW9uIjoibHI1bm5mazQ1Nm9uZG1idTJ1YXd3YXQyNHkiLCJwYXJhbXMiOnsiYW1vdW50Ijo1LCJyZWNpcGllbnQiOiJhY21lIn19"}', 1799084341000000);


--
-- Data for Name: revoked; Type: TABLE DATA; Schema: public; Owner: -
--

INSERT INTO public.revoked VALUES ('41a2e191882f2c402a84d6de5348d92693a9', 'api', 'lr5nnfk456ondmbu2uawwat24y', 64, 1799084340000000, 1799084640000000);
INSERT INTO public.revoked VALUES ('15151689440366498409', 'host', 'lr5nnfk456ondmbu2uawwat24y', 65, 1799084340000000, 1799084640000000);
INSERT INTO public.revoked VALUES ('41a2e19187de5041eb2412376fbef070fab0', 'api', 'yh3dzvygh6p3646nsc2o2phwlm', 66, 1799084340000000, 1799084640000000);
INSERT INTO public.revoked VALUES ('41a2e19187fbe16a2a8b9f71c97e759782f3', 'api', 'qb3eczcfhbwr4hzsnqgghnfoxg', 68, 1799084340000000, 1799084640000000);


--
-- Data for Name: seal; Type: TABLE DATA; Schema: public; Owner: -
--

INSERT INTO public.seal VALUES (1, 'ledger-w4sc2x2rcdac3tvysngnadpj4i', 1, '\x302a300506032b6570032100986ad48be37530613959b66486bf37fa16185a271b57f97d1d5d9d2d6cdb6ed6', '\x585253584258594a5a5136594835455359594245334c34454850');


--
-- Data for Name: sessions; Type: TABLE DATA; Schema: public; Owner: -
--

INSERT INTO public.sessions VALUES (14, 'lr5nnfk456ondmbu2uawwat24y', 'bot', '{"customer":"acme"}', 'operator/admin', '["sha256:eaee762e9eb8dd7c583841084fdb50d7980b1e915dcf4c3287278ead1db23f29","admin"]', 1799080740207167, 1799109540207167, 0, 'sha256:18e05d885a0fa6c0a749a5fdec0837a814e059bf88bb4895ce0e04f5a3e5b772', 1799081340207167, true, 'sha256:b6c265ec5025b589a3a3a365f37bee72cb6ca649d44edd6d1f25453bbb3d17cf', '', '');
INSERT INTO public.sessions VALUES (16, 'b3qsnnm2l3iqz36p53t5idku42', 'other-bot', 'null', 'operator/admin', '["sha256:eaee762e9eb8dd7c583841084fdb50d7980b1e915dcf4c3287278ead1db23f29","admin"]', 1799080740238326, 1799109540238326, 0, 'sha256:f4ee2b14c41b65087907379efb5a6154558ac240d950f313c6d1debf22192aaa', 1799081340238326, true, 'sha256:a00085e452df7ab3582c287fd4f5ef1c3ed1d1e674c973f89ed136aaeee9cba0', '', '');
INSERT INTO public.sessions VALUES (18, 'yh3dzvygh6p3646nsc2o2phwlm', 'blocked-bot', 'null', 'operator/admin', '["sha256:eaee762e9eb8dd7c583841084fdb50d7980b1e915dcf4c3287278ead1db23f29","admin"]', 1799080740271770, 1799109540271770, 0, 'sha256:071be77d178cca74a6088f3680570a965362f364cefb8a6360e94e2275596a4e', 1799081340271770, true, 'sha256:4dd7a19c12574763a2e232803f4d8da674c391ac15eb2c7db3a59e8a9bd1c0a8', '', '');
INSERT INTO public.sessions VALUES (20, 'qb3eczcfhbwr4hzsnqgghnfoxg', 'bot', 'null', 'operator/admin', '["sha256:eaee762e9eb8dd7c583841084fdb50d7980b1e915dcf4c3287278ead1db23f29","admin"]', 1799080740312114, 1799109540312114, 1799080741673078, 'sha256:7d053efb1d313901c264fd1e87d1ec919cb0f8e2f96a1967bb1f7cd46048e63a', 1799081340312114, true, 'sha256:a61e8714a24fa908de72f13ac391f138d08916e0351c6f80caec4eb7b3ccb9f1', '', '');
INSERT INTO public.sessions VALUES (22, 'qwz2uzgvdsd3bf4hxxlklkcnrq', 'bot', '{"customer":"acme"}', 'operator/pki-team/u1', '["https://issuer.example u1"]', 1799080740398659, 1799109540398659, 0, 'sha256:2cd0c69beccfa3a7d0abc637bd9f784d27c882e75defc7a33d619070598c3ef1', 1799081340398659, true, 'sha256:118741f4fa5bc1a98df7fe2907c4a5c1545040d7356ed764d12523699e638015', '', '');
INSERT INTO public.sessions VALUES (24, 'lospalspohqgnsdktfca6xl726', 'bot', 'null', 'control-plane/worker', '["sha256:9be880f8846bb2ecc83d8f605d6be17ca59fb1b7e9b632c7944f1f776b9c189c","worker"]', 1799080740439452, 1799109540439452, 0, 'sha256:c659e67c3acdfa953294568e7e4c3774331aea3a7cb470ca9a2597cff151bc65', 1799081340439452, true, 'sha256:42dba6e1633135327c9fada759c31fe818786e603a99bc1fe6b5beb931955c6a', 'prod', 'sesn_live');
INSERT INTO public.sessions VALUES (26, 'ag32omdywselqy6zbmpn54hnhw', 'ci-bot', '{}', 'workload/corp', '["sha256:7bafeb9fe556c1aa303c7bc957db6a9068c5e1ec2b7435cd7f99abf876046b8e","corp"]', 1799080740511394, 1799109540511394, 0, 'sha256:399fa7f8ebbe6ffb3ad3f27d220763dd29310a4ad2171d571655cdb8fd3fe006', 0, true, 'sha256:7bafeb9fe556c1aa303c7bc957db6a9068c5e1ec2b7435cd7f99abf876046b8e', '', '');
INSERT INTO public.sessions VALUES (27, 'mdjrmefn5qi4gx7lv236j5jd6f', 'bot', 'null', 'operator/admin', '["sha256:eaee762e9eb8dd7c583841084fdb50d7980b1e915dcf4c3287278ead1db23f29","admin"]', 1799080740532768, 1799109540532768, 0, 'sha256:907081a8187517f986874469143f3cdf915b56a6eb1c393afe40de354abdd45b', 1799081340532768, false, NULL, '', '');


--
-- Data for Name: spent; Type: TABLE DATA; Schema: public; Owner: -
--

INSERT INTO public.spent VALUES ('webhook/prod', 'whe_S3OSAN3IX7C3E3ZZJHH3LSBID7', 'NFEBPN47QTPWJMSTO6DNSFOSMV', 1799685541721625);
INSERT INTO public.spent VALUES ('endpoint/prod', 'whe_S3OSAN3IX7C3E3ZZJHH3LSBID7', NULL, 1799685541738443);
INSERT INTO public.spent VALUES ('sha256:9be880f8846bb2ecc83d8f605d6be17ca59fb1b7e9b632c7944f1f776b9c189c', 'FGET7V6P4FXE5CJ7IT7HOCGXZX', NULL, 1799080801000000);


--
-- Data for Name: trails; Type: TABLE DATA; Schema: public; Owner: -
--

INSERT INTO public.trails VALUES (14, 'api', 'web', 2, 1799080740911551, 1799084340000000);
INSERT INTO public.trails VALUES (14, 'bank', 'payments', 1, 1799080741434620, 1799084341000000);
INSERT INTO public.trails VALUES (14, 'crm', 'refunds', 1, 1799080741000551, 1799084340000000);
INSERT INTO public.trails VALUES (14, 'host', 'shell', 2, 1799080740933881, 1799084340000000);
INSERT INTO public.trails VALUES (14, 'report', 'reports', 1, 1799080740961756, 1799084340000000);
INSERT INTO public.trails VALUES (16, 'api', 'web', 1, 1799080740776347, 1799084340000000);
INSERT INTO public.trails VALUES (16, 'host', 'shell', 1, 1799080740803091, 1799084340000000);
INSERT INTO public.trails VALUES (18, 'api', 'web', 1, 1799080740831006, 1799084340000000);
INSERT INTO public.trails VALUES (20, 'api', 'web', 1, 1799080740860283, 1799084340000000);
INSERT INTO public.trails VALUES (24, 'api', 'web', 1, 1799080740887612, 1799084340000000);


--
-- Data for Name: tree; Type: TABLE DATA; Schema: public; Owner: -
--

INSERT INTO public.tree VALUES (0, '\xfbf649a24ce537f00474fb942a0b090c6b61d49f53dfeb95dcd71503a18e9fb6');
INSERT INTO public.tree VALUES (1, '\xefcb17f2b680eaf5ff3f4fad2e98b4ea7f755bc1e00de3d345154d7cc0ea68cd7dbec1302d1065220b8453658f1c8c0f6ced4c8efd040eb250615d3d47451b7a');
INSERT INTO public.tree VALUES (3, '\x17b673128ea5b68d8070e8f00ff12b3b9795cfecafed8726e69b1b835c81d4ce1fccef9ec440ddb7d4d559ee1eedd6fa195fc61098ce26477366e17975776ba382a1d447da649baef11c5805f4bdc2815dd2b20d47fa3d25eea8e577089806f417145da17230386c99d87787047431065bd58c34910383b228a3bd67426282a587b6c162b3c3d64cc22753ac83c66fe79478a6438ceba44cea0b115904cc9a4205c5b5da259b8f73fb98a49b9feaa034e0c0ddd1a51b597f8c3d4aaea4f50a47ce7344b6ca4a88c86c10eb66616ae824d9b7794545eb8f14544a4912ab192d81107fadc5f4a43b97f08ed7c63a234df8808d062c083c69ea3a289b45192dc61400c9a8601fd065c58162103553b89b75c0d884a276f6c0edf4d90581efe7455102f04d01f5a3a28d1f632af11ebcc5159254885255c452af110883af4eccfa19fd3f41f9a7a44fee7e3ccaed908232244622de7dc61f2f681ce11b97445a8d346f4dff3366530aae6909f99e5f08428ff68d010bcc03ac33b909f94c1ec489eac9446ff46676ef559edbf29355e286d08c3edd8b1fd63491fc9bc01039e7e1eba9cd45bddbf32e50009b111d07ee4998f356b1e995c32b3852221ef4e2207132eb73cc782e8cb495f47052e4dcbde5742fa9e8323d5c3643e8b5968ba5a4b1dd');
INSERT INTO public.tree VALUES (18, '\x303885e3066830c024019d96decfbd86d5507bf01a5ec0a9acc6c55931d84a2b758f3c0e0ec27868cbd08f97059f2153764f271a60f402a159bbcac3cf19f21b07ea7eadd9675f982c15998656d7f0747d381aeb7f028baef4a84c92a8e889c4cee984b22bd20e402eac54479ac17dd735da093976a73a148f6ba5ca3d82e934');
INSERT INTO public.tree VALUES (22, '\x7f7d1ad745598378224218d869285bc0a2a615de01cfe699858677d90bfa4cf9');
INSERT INTO public.tree VALUES (23, '\x947e909106986d1c7cd2334d872424f10bdbac46b87b9932db4a7b88913d07f9cbc975c91da24ecd5f1f289e3cb13572d7479a395ba08d267fefeaadc82c22a0');
INSERT INTO public.tree VALUES (25, '\x00f18c7c29933731e6845fc195b53ba2cf2f128135a4695c2c43f1d88e3ed8a1');
INSERT INTO public.tree VALUES (26, '\xf47e6b16b07dbbd0ad60dbb6479e04331c017866dd202b97a83c00f5e9f42fe09bdc527b0fa7f0c88d830aeda93127cdd7057165c46da8458a97412b77d3637de55d4d2cecfb39e6e059219f3836a6b73c286f1aceb6b05b0445dc458d735aed37e02d6ceba7443749a9f42870ad87c854a3847ff236133dc70c6d39d2be0b4ff28d76c99477540730924a4a3b73dc58bf155581e781e5c752c844fc6f871df2');
INSERT INTO public.tree VALUES (31, '\xfb17451710bb40de0f57bf87461404febc52a5de987170f0cbb61299e353efb4');
INSERT INTO public.tree VALUES (32, '\xeb89a5d32a572a25f52762893713ba679fd3e79a76a13675171a71389fa463b5a917f50267ccdc41f335955248b2300ca776aecdb7d9281e1dcd4bbe53555413');
INSERT INTO public.tree VALUES (34, '\x15cf4d99b14ae2cd88d3317f2bdbe12be89d1ad02d43a3d7058c2e60ccb4aa89');
INSERT INTO public.tree VALUES (35, '\x8efa89bdd51546c18485fafed9141526f058f8ef2cdfd55fb6c83e2ed1c6669f4dfcffd4418b0e7126608fd29b07165ff13f4ff99bd19151c494d4dcf003c906725ed82adfe7c70055544009152035c714dd8a50f42403f069cb3f47d6eeee1f');
INSERT INTO public.tree VALUES (38, '\xb892b84e347ba1d8897d2329484b1ac0712e360bd4efe5a7ae05aab2344230cf');
INSERT INTO public.tree VALUES (39, '\xee575b93a1241d48c103f704005d5696c2f7267ca4f8e74a47d1774abfcbb29efc1e09cac33b04092339d452eab8d7313c25f5591473771e0eaa7734b8681f01');
INSERT INTO public.tree VALUES (41, '\x6b70ef34479dd55cf75fa441d059c7074e17b535eb2424266941cf933a3610ab');
INSERT INTO public.tree VALUES (42, '\xa37ccaa150f4e778fe9a2fb59d6d218787131c63f438ebc2027e05349928895108331870cabaa6eabef25e8a7bec9d45db4cc42f1c78694a00ec82508eb8835e34a2c36471515b18c62ceef40b3b5f883ec14ccd2c24183677a33bec6b944037685bb71abe5ec6f7c330725c8a4148195d93c7a4815d5fab502b1eaf4b235edf');
INSERT INTO public.tree VALUES (46, '\xb988988a7e0969e3dd4632d5fef1b71cb5b95cedd1cec28fe4a3debc5d369296');
INSERT INTO public.tree VALUES (47, '\xc65cc699e291fdcf6c3f44fb60f8cddd4e83f6e4ec2b2d86161e987b5f15fbf4bc44ebe72f23f8ef23b19f3a80bcc2bddec9ce3639384a23c3eb63ad2e252e5c');
INSERT INTO public.tree VALUES (49, '\x60e33e82f869396a5cabc1eed9454d015f03d6e4cf66abda8f41c336bd9cfe67');
INSERT INTO public.tree VALUES (50, '\x15385748ef435ed7ce4c6168c4b733bc825ea89d590eec30861eca64923b2232aef3516d34baf3e3d7ffb9f191f437390b60d9b3c161d40209558a5748592b04a63273015b38fe8c2197c0e38bdf19c2101d82303bc2405ef2afbe3a30b5a02a');
INSERT INTO public.tree VALUES (53, '\xff740ea2463a84354b6b927a9e8a24d07977081f2c3b571e5334f012a45fa208');
INSERT INTO public.tree VALUES (54, '\xc02dfb56d12fb49a912782c87a5360d187a6c9379426db9f246492ee5bdefea56d4dc74d72d848d74d5a7a745922da850a4e2607a4b72fa43e910826afdd540a');
INSERT INTO public.tree VALUES (56, '\xf767f5359f49f5d4333206867fc1c3009b7c63fbe129ee3922e899eb2a2c422d');
INSERT INTO public.tree VALUES (57, '\xfe9a6a915eca1bdcdbc59be9d237dc9b315ad76eda293fb3898552fa0087757234c1953197eb29f1eeb2364f74b121c0cd66b27991d1067b96a1d6eea1adc3074ce60b9030dfdce452f524f16d1aaf34e282d8b10f34c94978ba9993a167c40e24465e856af3bd540e744c33578b1a03692345c142c34deec9c81ecc5357f7f8e9355fbc2bdcedef2bc96a2827ffc2213ec6c52205e12dd681087af43fe27999831a907ca86b4403bee1324e7517dae57dff658d6d00744f98d287d8fe73e4fb');
INSERT INTO public.tree VALUES (63, '\xe02e4cd956dd0d54b9f0948f78f12ee3663c25e82c18d8aa7467c2c595d199b7');
INSERT INTO public.tree VALUES (64, '\x074c5e05f90813a528b4f981eb3fcce867d809048ad731bfbfea5e4d7250739c3e10202810074a09425821ea94a4af3a090ab5aa98c197ee9a20c9163a55ae47');
INSERT INTO public.tree VALUES (66, '\x5bbf1c0ec627a482737143695f93492db1ddab567f150c8dd70f57a429891163');
INSERT INTO public.tree VALUES (67, '\xbd1a2db610c995833e1e07a390c089ace66c835cb3988e0f342c5e7fc86ff9419bb4cca126d5706cf0d8c92fa63bbc26c68f81a67a5b144daf81873f23c033c794120b7069ab090d4a19d5b4a4138776d9287a32db896bffa60cb8d8681b578e');
INSERT INTO public.tree VALUES (70, '\x4ea2d32a62c72acb140ecd40f99aab777214369b87f6e7d7c15813c6217c10c0');
INSERT INTO public.tree VALUES (71, '\xdf318f1b6c04bc32c1025176a2ebf98a8123e4ee0fd2f1969dd8cf919b9d38ab41911fc74625fa8aa2bfa8fa223a17a4b6ea5826662123604e15761db58614dd');
INSERT INTO public.tree VALUES (73, '\x7794d93e4857942865d2afecadf7a3519a8ac625a8b16c893823acb3766e01a9');
INSERT INTO public.tree VALUES (74, '\x2fa8799ff96fc19308909a7f0fbf5103e98e03283678e7936adb9ef018cb39ac14353fedd4ca68d93f7eda4319aaab7882cd13c99edd0e8b2b954c6e4e9794cd7fbd20dff2dce802abb1b6449e9d845d47c84e6c06e42b463091d7f751a0fe9f121b4c3e13dcfd128882033c9304a206fe85cd63001d51c7c96c6d20d91af9da');
INSERT INTO public.tree VALUES (78, '\x94065160c2ef9fe9ec1f7f75291795f39ec668f264018ee316f0a708231cba88');
INSERT INTO public.tree VALUES (79, '\x4d1b40be20058c1ec4f776e99ed30d928047ca7f56e2aaa1a0deaa01d9eb07af70b9b6c5839b16fce4d1330772f991d894ab842fec21c3f95854e8e851348aec');
INSERT INTO public.tree VALUES (81, '\x43bf7d0b279ce1f1fb786f40fb33abc182f23ef5ec253157576d4076bcba1da3');
INSERT INTO public.tree VALUES (82, '\x8807ba76ab76226870c76463ff1584107df0615a279719994dcec91bcbb75796be1efdb0991232663f7d6fb39e59e6344b7c9760b82d935702a4041e99595eb245e8da5a32f25ba67381043850b51eff6affef1030c543456a225f02ab3cd477');
INSERT INTO public.tree VALUES (85, '\x0c2e4d9c09ef7c865d127a3d5d6da2c00188e80b7451fdab82946b757e489b70');
INSERT INTO public.tree VALUES (86, '\x8282a5212358cf22aa1a4f26fae4fcf7c71271ef35916f8fc897a14e00cfe976577f37abd416ee94798c4dc228366fd6f8d1c9279e497870fbc1b8cddefc463c');
INSERT INTO public.tree VALUES (88, '\xee85a2c57985bc274e2bf87de4c03f937b4eb36ed220ed629f0febd5c55678b5');
INSERT INTO public.tree VALUES (89, '\x1c69f3e8ebce728fe1bf25c89873c652fcfbfe006c29dcdf62c8519788eb4b166eb172711007c348e203c7ffe82602c3e4903cfe4c61a641ef96dd8525d8e9922861ae56557dc07dd37d6d634060782868612be8262f4c30064f3cad4f3fb6a23d18cf5000d383b164cd0c489fb2fc40aa1a959ee78640a2e43181f748a8079b07c75d59de7e773aec63f46656b99502b26bba6978f7d5425977b283877c77b8');
INSERT INTO public.tree VALUES (94, '\x2ba33275345de8fcd6013e379688d7c93ca5e1b7c2d70192e035b8777ce9e077');
INSERT INTO public.tree VALUES (95, '\xf88d32fb0871f003ff3e638ebb3b6b78106a5d03b8689f97c9418088cd2e2a89bc34be59242bc1c6c1922388e466c0bb47b6ffdb06ac59fa3b60286aa472c243');
INSERT INTO public.tree VALUES (97, '\x5b2efe7a7712aa4604f9dc06d5f8ab69813da80a606c628006fb3ef5e467e579');
INSERT INTO public.tree VALUES (98, '\xeeeb0e91542501292ff05fd51b6ef4c2218126d2e08df09bcb4d0be4e6c56f02e34badb5822f440b41f9b46e9cd8e8426e0184bc817f0ba7fcd1109d873b5166f40485d0ba4b14c0724d8e7bba08cd8a0b8795306b2626da0584cc1c2562c2cb');
INSERT INTO public.tree VALUES (101, '\xc0b279fc05647c2ecf02fb923cc7fec311cfe5844b9ea9d0316b164ca34f55cb');
INSERT INTO public.tree VALUES (102, '\x626ca8e6a9c66846f6587697cecab260bff0e180060ccdb7d9c1d9500dcbf6c7b9b9576e533d377acc161e707bf31ca50347aa762839002f4e3853ecda5b5b5d');
INSERT INTO public.tree VALUES (104, '\x0cf2170d6b13ad32095b839273bd66c2f5e6b44fd0c1a472bea1f3add0706100');
INSERT INTO public.tree VALUES (105, '\xb2bef8551684cb9a9945c98b27c54c4e8d3d0fa594157257b0d0b06ad05d62bd7efa8f242670b3c02b2a6e87da0a81c9d8d92c99c9a96f992c764414edf31d563f109d5a269ca757b4d123e773767e780bee2214ff51adadf61e93a40982573f33ee892654d9c15673a6dd2c152c4344456544d3f9d94c76a5c5c582f2b64fdd');
INSERT INTO public.tree VALUES (109, '\x3ea0ac37eb703437d7c579e36480bcc8b8b61cba3626096ce86af0e7188878b3');
INSERT INTO public.tree VALUES (110, '\x3c2dbacb37982df77a3ff6b3715512161a7c465d518749dee4c9cf5a05e1baef30eee496a40f78f3a079a4012a26db298286a3d8ece91f9270f48cb13fd911b9');
INSERT INTO public.tree VALUES (112, '\xde49427340d343e44d3e586810b5fec4086ed73c59cd07516cb594233d54056b');
INSERT INTO public.tree VALUES (113, '\x32240bbace33c266e393161c453079fe0643875f37dd3c69cc13b80f4d69f0689465c40ea9c3182c593a927b103797e2cdf8a2a491b0bc9908cb7ad4011db85a8c68f12e6e4ac3e430a451d9182e188c8cde3c43a6ac0897ba680c87de92c779');
INSERT INTO public.tree VALUES (116, '\xf32f77f8438e6021d8a22bcd5e4405c5292b78bb485ee7b786802c9bee88a5b6');
INSERT INTO public.tree VALUES (117, '\x46845fa0b60fbd1955d87abc42c0dac8d7e8904117406ba908fce165e0ceccfefbddf007655fab68ca04f37fa7e818456ea1bafd172b931d791d3c62059509b0');
INSERT INTO public.tree VALUES (119, '\x09e4ef3b41280d065f4c475b24e243a3e7f3af99b407be5e8b9dfea462069ba9');
INSERT INTO public.tree VALUES (120, '\xbd6d97a8197942c19ba678b124fe33b1203082203e5b21fbeec659ee223789b0a521e92a005e2224b70f9ea1adcf7c78637de97a9565a2c521f520704aae4a70d3eea7c655219c630b145131048c2d4d7ce1a04705e2a5a48270c036290fc2edaf2e0c14bade943bbcbd29247669948009b104d7d6a47cde3aa49b2e6841be7194d5fb478264dbd9c9133ca42484dce90f114305b763560bed797444103358a9b8f208d36bc8aee7278209dd219c0f2000799cc4d82d940fd5ab1d5bdfb1fb23d627907e462c0228c22810c3eea229ba5152403828c5c1579f03670e5fea3ccc');
INSERT INTO public.tree VALUES (127, '\x503c603d23ce29c17c909f316baa8ae576b06b05e2620017e7048c5256038790');
INSERT INTO public.tree VALUES (128, '\xcb20a7f9f98f5cffb4588f0843b921fb8c7f44e2923242e3520eb15f210fd20f16066496848ccfcb37d7c993c8ea6de9bc692a9ef6a0e36ad5a306b96867ee93');
INSERT INTO public.tree VALUES (130, '\xce8385aa94360b3a8a2c53589e6e59141d4f4fb61bba12b5c6901db7286dfb17');
INSERT INTO public.tree VALUES (131, '\x8c42dcc31dfbcb3ded98ace02838e5c8771cb1aa02332b261620a6b6f09fff960b66c150db4a8cedeb571708a4cfee82d13134ca4dcac6a62d8a50e222592a6099273b460b6a83ca08ba8ac2934323ee610fcdda91e4574f70463f78ae0f741a');
INSERT INTO public.tree VALUES (134, '\x5775c6590fe5878869102158305494aa5ba36366abe4f62d63a99d8f04e96b24');
INSERT INTO public.tree VALUES (135, '\xd3ee8609ce428ed03f27ec973e6fa1cb43ab367014af2715040f188f4ec5bbcbba64238ff4c79a8db9f4f0165e3408d5c460fb9456b031618184879a703b3ae3');
INSERT INTO public.tree VALUES (137, '\xa92e3550144f551c2f08d69a1017f63153154e8631494cd449df2b12293c904e');


--
-- Name: approvals approvals_id_key; Type: CONSTRAINT; Schema: public; Owner: -
--

ALTER TABLE ONLY public.approvals
    ADD CONSTRAINT approvals_id_key UNIQUE (id);


--
-- Name: approvals approvals_pkey; Type: CONSTRAINT; Schema: public; Owner: -
--

ALTER TABLE ONLY public.approvals
    ADD CONSTRAINT approvals_pkey PRIMARY KEY (seq);


--
-- Name: authorities authorities_pkey; Type: CONSTRAINT; Schema: public; Owner: -
--

ALTER TABLE ONLY public.authorities
    ADD CONSTRAINT authorities_pkey PRIMARY KEY (id);


--
-- Name: blocks blocks_pkey; Type: CONSTRAINT; Schema: public; Owner: -
--

ALTER TABLE ONLY public.blocks
    ADD CONSTRAINT blocks_pkey PRIMARY KEY (scope, name);


--
-- Name: checkpoints checkpoints_pkey; Type: CONSTRAINT; Schema: public; Owner: -
--

ALTER TABLE ONLY public.checkpoints
    ADD CONSTRAINT checkpoints_pkey PRIMARY KEY (size);


--
-- Name: commands commands_pkey; Type: CONSTRAINT; Schema: public; Owner: -
--

ALTER TABLE ONLY public.commands
    ADD CONSTRAINT commands_pkey PRIMARY KEY (id);


--
-- Name: generations generations_pkey; Type: CONSTRAINT; Schema: public; Owner: -
--

ALTER TABLE ONLY public.generations
    ADD CONSTRAINT generations_pkey PRIMARY KEY (authority, number);


--
-- Name: guards guards_caller_key_key; Type: CONSTRAINT; Schema: public; Owner: -
--

ALTER TABLE ONLY public.guards
    ADD CONSTRAINT guards_caller_key_key UNIQUE (caller_key);


--
-- Name: guards guards_pkey; Type: CONSTRAINT; Schema: public; Owner: -
--

ALTER TABLE ONLY public.guards
    ADD CONSTRAINT guards_pkey PRIMARY KEY (id);


--
-- Name: guards guards_token_hash_key; Type: CONSTRAINT; Schema: public; Owner: -
--

ALTER TABLE ONLY public.guards
    ADD CONSTRAINT guards_token_hash_key UNIQUE (token_hash);


--
-- Name: head head_pkey; Type: CONSTRAINT; Schema: public; Owner: -
--

ALTER TABLE ONLY public.head
    ADD CONSTRAINT head_pkey PRIMARY KEY (id);


--
-- Name: ledger ledger_pkey; Type: CONSTRAINT; Schema: public; Owner: -
--

ALTER TABLE ONLY public.ledger
    ADD CONSTRAINT ledger_pkey PRIMARY KEY (seq);


--
-- Name: migrations migrations_pkey; Type: CONSTRAINT; Schema: public; Owner: -
--

ALTER TABLE ONLY public.migrations
    ADD CONSTRAINT migrations_pkey PRIMARY KEY (version);


--
-- Name: origins origins_pkey; Type: CONSTRAINT; Schema: public; Owner: -
--

ALTER TABLE ONLY public.origins
    ADD CONSTRAINT origins_pkey PRIMARY KEY (origin);


--
-- Name: pins pins_pkey; Type: CONSTRAINT; Schema: public; Owner: -
--

ALTER TABLE ONLY public.pins
    ADD CONSTRAINT pins_pkey PRIMARY KEY (session, name);


--
-- Name: policies policies_pkey; Type: CONSTRAINT; Schema: public; Owner: -
--

ALTER TABLE ONLY public.policies
    ADD CONSTRAINT policies_pkey PRIMARY KEY (version);


--
-- Name: receipts receipts_pkey; Type: CONSTRAINT; Schema: public; Owner: -
--

ALTER TABLE ONLY public.receipts
    ADD CONSTRAINT receipts_pkey PRIMARY KEY (id);


--
-- Name: revoked revoked_pkey; Type: CONSTRAINT; Schema: public; Owner: -
--

ALTER TABLE ONLY public.revoked
    ADD CONSTRAINT revoked_pkey PRIMARY KEY (serial);


--
-- Name: seal seal_pkey; Type: CONSTRAINT; Schema: public; Owner: -
--

ALTER TABLE ONLY public.seal
    ADD CONSTRAINT seal_pkey PRIMARY KEY (id);


--
-- Name: sessions sessions_caller_key_key; Type: CONSTRAINT; Schema: public; Owner: -
--

ALTER TABLE ONLY public.sessions
    ADD CONSTRAINT sessions_caller_key_key UNIQUE (caller_key);


--
-- Name: sessions sessions_id_key; Type: CONSTRAINT; Schema: public; Owner: -
--

ALTER TABLE ONLY public.sessions
    ADD CONSTRAINT sessions_id_key UNIQUE (id);


--
-- Name: sessions sessions_pkey; Type: CONSTRAINT; Schema: public; Owner: -
--

ALTER TABLE ONLY public.sessions
    ADD CONSTRAINT sessions_pkey PRIMARY KEY (seq);


--
-- Name: sessions sessions_token_hash_key; Type: CONSTRAINT; Schema: public; Owner: -
--

ALTER TABLE ONLY public.sessions
    ADD CONSTRAINT sessions_token_hash_key UNIQUE (token_hash);


--
-- Name: spent spent_pkey; Type: CONSTRAINT; Schema: public; Owner: -
--

ALTER TABLE ONLY public.spent
    ADD CONSTRAINT spent_pkey PRIMARY KEY (scope, id);


--
-- Name: trails trails_pkey; Type: CONSTRAINT; Schema: public; Owner: -
--

ALTER TABLE ONLY public.trails
    ADD CONSTRAINT trails_pkey PRIMARY KEY (session, destination, rule);


--
-- Name: tree tree_pkey; Type: CONSTRAINT; Schema: public; Owner: -
--

ALTER TABLE ONLY public.tree
    ADD CONSTRAINT tree_pkey PRIMARY KEY (start);


--
-- Name: approvals_expires_at; Type: INDEX; Schema: public; Owner: -
--

CREATE INDEX approvals_expires_at ON public.approvals USING btree (expires_at);


--
-- Name: approvals_session; Type: INDEX; Schema: public; Owner: -
--

CREATE INDEX approvals_session ON public.approvals USING btree (session, expires_at);


--
-- Name: authorities_one_each; Type: INDEX; Schema: public; Owner: -
--

CREATE UNIQUE INDEX authorities_one_each ON public.authorities USING btree (purpose, destination) WHERE (NOT removed);


--
-- Name: commands_serial; Type: INDEX; Schema: public; Owner: -
--

CREATE INDEX commands_serial ON public.commands USING btree (serial);


--
-- Name: commands_session; Type: INDEX; Schema: public; Owner: -
--

CREATE INDEX commands_session ON public.commands USING btree (session);


--
-- Name: generations_one_active; Type: INDEX; Schema: public; Owner: -
--

CREATE UNIQUE INDEX generations_one_active ON public.generations USING btree (authority) WHERE (state = 'active'::text);


--
-- Name: guards_destination; Type: INDEX; Schema: public; Owner: -
--

CREATE INDEX guards_destination ON public.guards USING btree (destination);


--
-- Name: ledger_agent; Type: INDEX; Schema: public; Owner: -
--

CREATE INDEX ledger_agent ON public.ledger USING btree (agent, seq) WHERE (agent IS NOT NULL);


--
-- Name: ledger_destination; Type: INDEX; Schema: public; Owner: -
--

CREATE INDEX ledger_destination ON public.ledger USING btree (destination, seq) WHERE (destination IS NOT NULL);


--
-- Name: ledger_outcome; Type: INDEX; Schema: public; Owner: -
--

CREATE INDEX ledger_outcome ON public.ledger USING btree (outcome, seq) WHERE (outcome <> 'issued'::text);


--
-- Name: ledger_serial; Type: INDEX; Schema: public; Owner: -
--

CREATE UNIQUE INDEX ledger_serial ON public.ledger USING btree (serial, mention) WHERE (serial IS NOT NULL);


--
-- Name: ledger_session; Type: INDEX; Schema: public; Owner: -
--

CREATE INDEX ledger_session ON public.ledger USING btree (session, seq) WHERE (session IS NOT NULL);


--
-- Name: origins_keep_until; Type: INDEX; Schema: public; Owner: -
--

CREATE INDEX origins_keep_until ON public.origins USING btree (keep_until) WHERE (keep_until IS NOT NULL);


--
-- Name: receipts_keep_until; Type: INDEX; Schema: public; Owner: -
--

CREATE INDEX receipts_keep_until ON public.receipts USING btree (keep_until);


--
-- Name: revoked_destination; Type: INDEX; Schema: public; Owner: -
--

CREATE INDEX revoked_destination ON public.revoked USING btree (destination, seq);


--
-- Name: revoked_keep_until; Type: INDEX; Schema: public; Owner: -
--

CREATE INDEX revoked_keep_until ON public.revoked USING btree (keep_until);


--
-- Name: revoked_seq; Type: INDEX; Schema: public; Owner: -
--

CREATE INDEX revoked_seq ON public.revoked USING btree (seq);


--
-- Name: revoked_session; Type: INDEX; Schema: public; Owner: -
--

CREATE INDEX revoked_session ON public.revoked USING btree (session);


--
-- Name: sessions_agent; Type: INDEX; Schema: public; Owner: -
--

CREATE INDEX sessions_agent ON public.sessions USING btree (agent, seq);


--
-- Name: sessions_expires_at; Type: INDEX; Schema: public; Owner: -
--

CREATE INDEX sessions_expires_at ON public.sessions USING btree (expires_at);


--
-- Name: spent_keep_until; Type: INDEX; Schema: public; Owner: -
--

CREATE INDEX spent_keep_until ON public.spent USING btree (keep_until);


--
-- Name: generations generations_authority_fkey; Type: FK CONSTRAINT; Schema: public; Owner: -
--

ALTER TABLE ONLY public.generations
    ADD CONSTRAINT generations_authority_fkey FOREIGN KEY (authority) REFERENCES public.authorities(id);


--
-- Name: pins pins_session_fkey; Type: FK CONSTRAINT; Schema: public; Owner: -
--

ALTER TABLE ONLY public.pins
    ADD CONSTRAINT pins_session_fkey FOREIGN KEY (session) REFERENCES public.sessions(seq) ON DELETE CASCADE;


--
-- Name: trails trails_session_fkey; Type: FK CONSTRAINT; Schema: public; Owner: -
--

ALTER TABLE ONLY public.trails
    ADD CONSTRAINT trails_session_fkey FOREIGN KEY (session) REFERENCES public.sessions(seq) ON DELETE CASCADE;


--
-- PostgreSQL database dump complete
--


