package main

import (
	"context"
	"database/sql"
	"fmt"

	"github.com/postroom/postroom/bench/internal/peer"
	"github.com/postroom/postroom/kafkaio"
	"github.com/postroom/postroom/pgio"
	"github.com/postroom/postroom/relay"
)

// childCommand is the first argument with which the benchmark starts itself as a relay.
const childCommand = "be-relay"

func runChild(ctx context.Context, args []string) error {
	if len(args) != 5 {
		return fmt.Errorf("%s takes a relay, a database, a broker, a schema and a profile's path", childCommand)
	}
	name, url, broker, schema, profile := args[0], args[1], args[2], args[3], args[4]
	if name == postroom {
		return profiled(profile, func() error { return embeddedRelay(ctx, url, broker, schema) })
	}
	db, err := sql.Open("postgres", url)
	if err != nil {
		return err
	}
	defer db.Close()
	if name == watermill {
		return peer.WatermillRelay(ctx, db, broker, schema)
	}
	return peer.HandWrittenRelay(ctx, db, broker, schema+".outbox")
}

// embeddedRelay stands in for the command, which cannot save a profile.
func embeddedRelay(ctx context.Context, url, broker, schema string) error {
	connector, err := pgio.NewConnector(url, pgio.Config{})
	if err != nil {
		return err
	}
	client, err := kafkaio.New(kafkaio.Config{Brokers: []string{broker}})
	if err != nil {
		return err
	}
	publisher, err := client.Publisher(kafkaio.PublisherConfig{})
	if err != nil {
		return err
	}
	r, err := relay.New(connector, publisher, relay.Config{Schema: schema})
	if err != nil {
		return err
	}
	return r.Run(ctx)
}
