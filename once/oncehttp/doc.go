// Package oncehttp carries idempotency over HTTP: [Idempotent] serves requests that have an
// Idempotency-Key, [NewTransport] sends them, and [NewWebhookReceiver] feeds webhooks to an inbox.
//
// # Guarantees
//
// EffectOnce: a request's key, its handler's writes, its outbox messages and its stored response commit
// together or not at all, and so do a webhook's id and its handler's writes. This covers writes
// made through the given transaction, for as long as the key or the id is retained.
//
// NoBlindRetry: the transport sends a request that may have happened a second time only if the
// target is declared to deduplicate, and it keeps net/http from doing so unasked. This does not
// cover retries made by a proxy, by the Base transport, or by an SDK above.
package oncehttp
