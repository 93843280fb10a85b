package main

import (
	"context"
	"database/sql"
	"fmt"
	"os"
	"strings"

	"github.com/postroom/postroom/bench/internal/peer"
	"github.com/postroom/postroom/kafkaio"
	"github.com/postroom/postroom/pgio"
	"github.com/postroom/postroom/relay"
)

// childCommand is the first argument with which the benchmark starts itself as a relay.
const childCommand = "be-relay"

// fleetChild names a fleet, for which a file of databases takes the database's place.
const fleetChild = "fleet"

func runChild(ctx context.Context, args []string) error {
	if len(args) != 5 {
		return fmt.Errorf("%s takes a relay, a database, a broker, a schema and a profile's path", childCommand)
	}
	name, url, broker, schema, profile := args[0], args[1], args[2], args[3], args[4]
	if name == postroom {
		return profiled(profile, func() error { return embeddedRelay(ctx, url, broker, schema) })
	}
	if name == fleetChild {
		return profiled(profile, func() error { return embeddedFleet(ctx, url, broker) })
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
	publisher, err := publisherAt(broker)
	if err != nil {
		return err
	}
	r, err := relay.New(connector, publisher, relay.Config{Schema: schema})
	if err != nil {
		return err
	}
	return r.Run(ctx)
}

// embeddedFleet does the same for the lines NAME:PATTERN=URL of a file.
func embeddedFleet(ctx context.Context, file, broker string) error {
	list, err := os.ReadFile(file)
	if err != nil {
		return err
	}
	var outboxes []relay.Outbox
	for entry := range strings.FieldsSeq(string(list)) {
		names, url, _ := strings.Cut(entry, "=")
		name, pattern, _ := strings.Cut(names, ":")
		connector, err := pgio.NewConnector(url, pgio.Config{})
		if err != nil {
			return err
		}
		outboxes = append(outboxes, relay.Outbox{Name: name, Schema: pattern, DB: connector})
	}
	publisher, err := publisherAt(broker)
	if err != nil {
		return err
	}
	fleet, err := relay.NewFleet(outboxes, publisher, relay.FleetConfig{})
	if err != nil {
		return err
	}
	return fleet.Run(ctx)
}

func publisherAt(broker string) (relay.Publisher, error) {
	client, err := kafkaio.New(kafkaio.Config{Brokers: []string{broker}})
	if err != nil {
		return nil, err
	}
	return client.Publisher(kafkaio.PublisherConfig{})
}
