package filler

import (
	"context"
	"fmt"
	"slices"
	"strings"

	"github.com/jmoiron/sqlx"
	"github.com/lib/pq"

	"github.com/postroom/postroom/internal/pg/pgschema"
	"github.com/postroom/postroom/internal/pg/pgtx"
)

// Services are the names of a system of 50 topics, which [FillService] fills one by one.
var Services = []string{"shop", "billing", "warehouse"}

var topics = map[string][]string{
	"shop": strings.Fields(`shop.orders.placed shop.orders.cancelled shop.orders.amended shop.carts.abandoned shop.carts.changed shop.catalog.prices
		shop.catalog.products shop.catalog.images shop.customers.created shop.customers.deleted shop.customers.moved shop.reviews.posted shop.searches
		shop.sessions.ended shop.sessions.started shop.vouchers.issued shop.vouchers.redeemed shop.wishlists.changed shop.newsletter.consents.changed-by-the-customer`),
	"billing": strings.Fields(`billing.invoices.issued billing.invoices.paid billing.invoices.overdue billing.invoices.voided billing.payments.captured
		billing.payments.failed billing.payments.refunded billing.payouts billing.disputes.opened billing.disputes.closed billing.tax.reports
		billing.credit.notes billing.ledger.entries billing.rates billing.reminders`),
	"warehouse": strings.Fields(`warehouse.stock.levels warehouse.stock.reserved warehouse.stock.released warehouse.picks.started warehouse.picks.done
		warehouse.parcels.packed warehouse.parcels.shipped warehouse.parcels.delivered warehouse.parcels.lost warehouse.returns.announced
		warehouse.returns.received warehouse.counts warehouse.transfers warehouse.suppliers warehouse.labels`),
}

// Each consumer reads the topics that start with one of its prefixes. One that does not run has stopped without a word.
var consumers = []struct {
	service, name, prefixes, operation string
	runs                               bool
}{
	{"shop", "order-status", "billing.payments warehouse.parcels", "", true},
	{"shop", "mail", "billing.invoices warehouse.parcels", "send-mail", true},
	{"billing", "invoicing", "shop.orders", "charge", true},
	{"billing", "analytics", "shop. partner.", "", true},
	{"warehouse", "fulfilment", "shop.orders billing.payments", "book-carrier", true},
	{"warehouse", "restocking", "warehouse.stock warehouse.returns", "", false},
}

const (
	relaySQL = `
WITH lease AS (UPDATE postroom.relay_lease SET holder = gen_random_uuid(), acquired_at = now(), expires_at = now() + interval '1 hour' RETURNING holder)
INSERT INTO postroom.relay_instance (id, name, seen_at, fenced, doorbell, partitions, waiting)
SELECT holder, 'relay-1', now() + interval '1 hour', true, 'on', (SELECT jsonb_object_agg(t, 6) FROM unnest($1::text[]) t), '[]' FROM lease`

	// A topic's rate comes from its name, so that both of its ends agree.
	ratesSQL = `
INSERT INTO postroom.stat (minute, kind, name, metric, count)
SELECT date_trunc('minute', now()) + ahead * interval '1 minute', $2, replace($3, '*', t), replace($4, '*', t), sum((length(t) % 7) ^ 5)::bigint / 3
FROM unnest($1::text[]) t, generate_series(-1, 1) ahead GROUP BY 1, 3, 4`

	workerSQL = `
INSERT INTO postroom.inbox_worker (id, consumer, host, pid, owner, group_id, topics, can_replay, partitions, fault, seen_at)
SELECT postroom.inbox_consumer($2), $2, 'host', 1, '', $2, $1, true,
    jsonb_agg(jsonb_build_object('topic', t, 'partition', 0, 'next', 0, 'end', CASE WHEN t = 'shop.searches' THEN 48200 ELSE length(t) % 3 END)),
    '', now() + CASE WHEN $3 THEN interval '1 hour' ELSE '-1 hour' END FROM unnest($1::text[]) t`
	routesSQL = `INSERT INTO postroom.inbox_route (consumer, route) SELECT $2, t || '/' FROM unnest($1::text[]) t`

	operationSQL = `
WITH worker AS (
    INSERT INTO postroom.operation_worker (name, instance, alive_until, local, owner, retention, dedup_window, has_lookup, manual_resend)
    VALUES ($1, 'host', now() + interval '1 hour', false, '', '1 day', '1 day', false, false))
INSERT INTO postroom.operation (name, key, state, fingerprint, attention, attention_at, consumer, retention)
SELECT $1, 'order:' || n, CASE WHEN stuck THEN 'unknown' ELSE 'succeeded' END, '', CASE WHEN stuck THEN 'unknown' END, now(), $2, '1 day'
FROM generate_series(1, 3) n, LATERAL (SELECT $1 = 'charge' AND n > 1) s (stuck)`

	deadSQL = parked + `SELECT 'invoicing', 'order-' || n, 'shop.orders.placed', 0, n, now(), now(), 'order.placed', n, 1, 0,
    md5(n::text)::uuid, 'dead', true, 'permanent', 1, now(), '', '', 'no price', 'no price', '', '[]', '' FROM generate_series(1, 14) n`
)

// FillService makes an empty schema look like one of [Services] at work, for an hour. The topic shop.orders.placed
// has 14 dead letters, shop.searches a long lag, and billing.payouts is paused. Nothing known writes partner.feed.
func FillService(ctx context.Context, db *sqlx.DB, schema pgschema.Name, service string) error {
	return pgtx.Run(ctx, db, func(tx *sqlx.Tx) (err error) {
		exec := func(stmt string, args ...any) {
			if err == nil {
				if _, err = tx.ExecContext(ctx, schema.SQL(stmt), args...); err != nil {
					err = fmt.Errorf("fill: %.60s: %w", stmt, err)
				}
			}
		}
		exec(relaySQL, pq.StringArray(topics[service]))
		exec(ratesSQL, pq.StringArray(topics[service]), "topic", "*", "published")
		for _, c := range consumers {
			if c.service != service {
				continue
			}
			all := slices.Concat(topics["shop"], topics["billing"], topics["warehouse"], []string{"partner.feed"})
			read := pq.StringArray(slices.DeleteFunc(all, func(topic string) bool {
				return !slices.ContainsFunc(strings.Fields(c.prefixes), func(prefix string) bool { return strings.HasPrefix(topic, prefix) })
			}))
			exec(workerSQL, read, c.name, c.runs)
			if exec(routesSQL, read, c.name); c.runs {
				exec(ratesSQL, read, "consumer", c.name, "topic:*")
				exec(ratesSQL, read, "consumer", c.name, "first_success")
			}
			if c.operation != "" {
				exec(operationSQL, c.operation, c.name)
				exec(ratesSQL, read[:1], "operation", c.operation, "first_success")
			}
		}
		if service == "billing" {
			exec(deadSQL)
			exec(`INSERT INTO postroom.paused_topic (topic) VALUES ('billing.payouts')`)
		}
		return err
	})
}
