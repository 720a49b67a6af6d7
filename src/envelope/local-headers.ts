// The headers that never cross between a caller and a service, in either direction.

const PERSON = 'user(-?(name|id|info))?|uid|login|subject|principal|name|e-?mail|groups?|roles?'

const LOCAL = [
  // About one connection.
  'connection|keep-alive|te|trailer|transfer-encoding|upgrade|http2-settings|expect|host|content-length|accept-encoding',
  // Credentials, and the gateways' own headers.
  'authorization|cookie2?|set-cookie2?|proxy(-.*)?|stampgate-.*',
  // What a proxy says about a request's path and sender.
  'via|(x-)?forwarded(-.*)?|x-original-.*|x-rewrite-url|cdn-loop|cf-.*|mf-.*|x-envoy-.*|x-middleware-.*',
  '(x-)?(real|((true|cluster|fastly|fly)-)?client|originating)-ip|x-azure-(clientip|socketip|fdid)',
  // What a proxy says about a signed-in user. `X-Api-Key` and `X-Auth-Token` are keys, and match none of these.
  '(x-)?(redirect-)?(remote|webauth|authenticated|sso|proxy|impersonate)-.*|x-auth-request-.*',
  `x-(${PERSON})|(x-)?(auth|user|logon|current|token|jwt|oauth|oidc|saml)-(${PERSON}|id|claims?(-.*)?)`,
  '(?!(x-)?api-).+-user(-?name)?',
  'remoteuser|x-remoteuser|x-userinfo-.*|x-jwt-(assertion|payload)|oidc-.*|oauth2-claim-.*|mellon-.*|shib-.*|eppn',
  'x-(authentik|authelia|pomerium|vouch|consumer|credential|teleport|sandstorm)-.*|x-anonymous-consumer',
  'tailscale-.*|teleport-.*|ngrok-auth-.*|sm-(user.*|universalid)|iv-(user.*|groups|creds)|oam-.*',
  'x-amzn-(oidc|ava|mtls)-.*|x-goog-(iap|authenticated-user)-.*|x-(endpoint-api|apigateway-api)-userinfo',
  'x-appengine-.*|x-ms-(client-principal|token-).*|l5d-.*',
  // What a proxy says about a client's certificate.
  '(x-)?(ssl|tls)-.*|(x-)?client-(cert.*|dn|verify|subject.*)|x-arr-.*',
  // Instructions to a proxy, and settings for a whole site.
  'x-accel-.*|x-sendfile.*|x-lighttpd-.*|x-litespeed-.*|x-reproxy-.*',
  'access-control-.*|strict-transport-security|alt-svc|clear-site-data',
  'nel|report-to|reporting-endpoints|service-worker-allowed|speculation-rules',
]

const PATTERN = new RegExp(`^(${LOCAL.join('|')})$`)

/**
 * `name` must be in lower case. CGI-style servers read `Remote_User`, and some read `Remote.User`, as `Remote-User`.
 */
export function isLocalHeader(name: string): boolean {
  return PATTERN.test(name.replace(/[^a-z0-9]/g, '-'))
}
