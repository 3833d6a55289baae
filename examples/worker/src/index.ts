// A control plane for Managed Agents. It holds neither the webhook's signing
// secret nor the environment's key: Mayfly does.

import { base64url, Caller, MayflyError } from "./mayfly.js";

interface Env {
  MAYFLY_URL: string;
  MAYFLY_KEY: string;
  MAYFLY_ENVIRONMENT: string;
  CRM_URL: string;
}

// The platform's events are a few hundred bytes, and anyone can post here.
const MAX_BODY = 1 << 20;

// How to answer the platform. Anything but 2xx has it try again, three times in all.
const STATUS: Record<string, number> = { WEBHOOK_REPLAYED: 204, WEBHOOK_MALFORMED: 400, WEBHOOK_FORGED: 401, WEBHOOK_STALE: 401 };

export default {
  async fetch(request: Request, env: Env): Promise<Response> {
    if (request.method !== "POST") return new Response(null, { status: 405 });
    if (!(Number(request.headers.get("content-length") ?? NaN) <= MAX_BODY)) return new Response(null, { status: 413 });
    try {
      const plane = await Caller.fromPEM(env.MAYFLY_URL, env.MAYFLY_KEY);
      // If the event says that a session is over, this also ends it in Mayfly.
      const event = await plane.call<{ event_type: string; subject: string }>("VerifyWebhook", {
        environment: env.MAYFLY_ENVIRONMENT,
        id: request.headers.get("webhook-id"),
        timestamp: request.headers.get("webhook-timestamp"),
        signature: request.headers.get("webhook-signature"),
        body: base64url(new Uint8Array(await request.arrayBuffer())),
        attempt: crypto.randomUUID(),
      });
      if (event.event_type === "session.status_run_started") {
        // The delivery is spent, so a retry by the platform would mend nothing.
        await run(plane, event.subject, env).catch((error: unknown) => console.error(String(error)));
      }
      return new Response(null, { status: 204 });
    } catch (error) {
      console.error(String(error));
      return new Response(null, { status: (error instanceof MayflyError && STATUS[error.reason]) || 503 });
    }
  },
} satisfies ExportedHandler<Env>;

async function run(plane: Caller, platformSession: string, env: Env): Promise<void> {
  // Mayfly asks the platform whose session this is. The event comes at each turn, and enrolling again
  // revokes what the earlier key got: where a sandbox outlives a turn, start it only when you build one.
  const { token } = await plane.call<{ token: string }>("StartSession", {
    environment: env.MAYFLY_ENVIRONMENT,
    platform_session: platformSession,
  });

  // Either hand the token to the sandbox or, as here, keep the session's key
  // outside it and make the agent's outgoing calls for it.
  const agent = await Caller.enroll(env.MAYFLY_URL, token);
  const { jwt } = await agent.call<{ jwt: string }>("Issue", { destination: "crm" });
  const response = await fetch(env.CRM_URL, { method: "POST", headers: { authorization: `Bearer ${jwt}` }, redirect: "manual" });
  if (!response.ok) throw new Error(`the CRM answered ${response.status}`);
}
