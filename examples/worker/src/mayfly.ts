// A client of Mayfly's JSON API, on fetch and WebCrypto alone.

import { retryAfter, withRetries } from "./retry.js";

const P256 = { name: "ECDSA", namedCurve: "P-256" };

/** What Mayfly said. Switch on reason. */
export class MayflyError extends Error {
  constructor(
    readonly reason: string,
    message: string,
    /** The seconds to wait before asking again, or 0 if Mayfly did not say. */
    readonly retryAfter: number,
  ) {
    super(`${reason}: ${message}`);
  }
}

/** The holder of one key: a control plane, or an agent's session. */
export class Caller {
  private constructor(
    private readonly url: string,
    private readonly key: CryptoKey,
    private readonly publicKey: JsonWebKey,
  ) {}

  /** The caller of a home, from the text of its identity.pem. */
  static async fromPEM(url: string, pem: string): Promise<Caller> {
    const encoded = /BEGIN PRIVATE KEY-----([^-]+)/.exec(pem)?.[1];
    if (!encoded) throw new Error("this is not the identity.pem that `mayfly keygen` wrote");
    const der = Uint8Array.from(atob(encoded), (c) => c.charCodeAt(0));
    const key = await crypto.subtle.importKey("pkcs8", der, P256, true, ["sign"]);
    return new Caller(url, key, await publicHalf(key));
  }

  /** Spends an enrolment token on a new key, which cannot be exported. */
  static async enroll(url: string, token: string): Promise<Caller> {
    const pair = (await crypto.subtle.generateKey(P256, false, ["sign"])) as CryptoKeyPair;
    const caller = new Caller(url, pair.privateKey, await publicHalf(pair.publicKey));
    await caller.call("Enroll", { token });
    return caller;
  }

  /** Calls a method, and again if Mayfly or something that it needs was away. */
  async call<Reply>(method: string, request: object): Promise<Reply> {
    const response = await withRetries(async () =>
      fetch(`${this.url}/v1/${method}`, {
        method: "POST",
        headers: { "content-type": "application/json", authorization: `Bearer ${await this.bearer()}` },
        body: JSON.stringify(request),
        redirect: "manual",
      }),
    );
    if (response?.ok) return response.json();
    const body = await response?.json<{ error?: { reason: string; message: string } }>().catch(() => undefined);
    const error = body?.error ?? { reason: "UNREACHABLE", message: `no answer from ${this.url}` };
    throw new MayflyError(error.reason, error.message, retryAfter(response));
  }

  /** A token that is good for one call. */
  private async bearer(): Promise<string> {
    const now = Math.floor(Date.now() / 1000);
    const text = new TextEncoder();
    const signed = [
      { alg: "ES256", typ: "mayfly-call+jwt", jwk: this.publicKey },
      { aud: this.url, jti: crypto.randomUUID(), iat: now, exp: now + 60 },
    ]
      .map((part) => base64url(text.encode(JSON.stringify(part))))
      .join(".");
    const signature = await crypto.subtle.sign({ name: "ECDSA", hash: "SHA-256" }, this.key, text.encode(signed));
    return `${signed}.${base64url(new Uint8Array(signature))}`;
  }
}

async function publicHalf(key: CryptoKey): Promise<JsonWebKey> {
  const { kty, crv, x, y } = (await crypto.subtle.exportKey("jwk", key)) as JsonWebKey;
  return { kty, crv, x, y };
}

/** Mayfly takes bytes in this form too. */
export function base64url(bytes: Uint8Array): string {
  let binary = "";
  for (const byte of bytes) binary += String.fromCharCode(byte);
  return btoa(binary).replaceAll("+", "-").replaceAll("/", "_").replaceAll("=", "");
}
