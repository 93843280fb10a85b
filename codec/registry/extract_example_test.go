package registry_test

import (
	"log"

	"github.com/jmoiron/sqlx"

	"github.com/postroom/postroom/codec/registry"
	"github.com/postroom/postroom/inbox"
)

func ExampleClient_Extractor() {
	var (
		db     *sqlx.DB
		client *registry.Client
	)
	// snippet: fields
	in, err := inbox.New(db, "billing", inbox.Config{
		ExtractContext: client.Extractor(registry.Fields{
			ID:             "metadata.event_id",
			Time:           "metadata.occurred_at",
			TypeFromSchema: true,
			Types:          map[string]string{"com.shop.OrderPlaced": "order.placed"},
		}),
	})
	// snippet: end
	log.Println(in, err)
}
