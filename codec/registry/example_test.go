package registry_test

import (
	"context"
	"fmt"
	"os"
	"time"

	"github.com/jmoiron/sqlx"
	"github.com/twmb/franz-go/pkg/sr/srfake"

	"github.com/postroom/postroom/codec/registry"
	"github.com/postroom/postroom/inbox"
	"github.com/postroom/postroom/inbox/inboxtest"
	"github.com/postroom/postroom/internal/testing/billing"
	"github.com/postroom/postroom/internal/testing/testenv"
	"github.com/postroom/postroom/outbox"
)

func Example() {
	t := testenv.NewExample()
	defer t.Close()
	server := srfake.New()
	defer server.Close()
	t.Setenv("POSTROOM_REGISTRY_URL", server.URL())
	ctx, invoice := t.Context(), billing.InvoiceIssued{InvoiceID: "INV-1042", TotalCents: 1999}

	// A build's pipeline would have registered the schemas.
	pipeline, err := registry.New(registry.Config{URL: server.URL(), AutoRegister: true, Timeout: time.Minute})
	testenv.Must(t, err)
	_, err = billing.NewPublisher(nil).WithCodec(pipeline).InvoiceIssuedMessage(ctx, invoice)
	testenv.Must(t, err)

	box, err := outbox.New(outbox.Config{})
	testenv.Must(t, err)
	in, err := inbox.New(t.DB().DB, "ledger", inbox.Config{})
	testenv.Must(t, err)
	book := func(_ context.Context, _ *sqlx.Tx, m inbox.Event[billing.InvoiceIssued]) error {
		fmt.Println(m.Data.InvoiceID, m.Data.TotalCents)
		return nil
	}

	var publisher *billing.Publisher
	testenv.Must(t, func() error {
		// snippet: wire
		codec, err := registry.New(registry.ConfigFromEnv(os.Getenv))
		if err != nil {
			return err
		}
		// From here on, these events do not need the registry.
		if err := codec.Load(ctx, billing.TopicInvoices); err != nil {
			return err
		}
		publisher = billing.NewPublisher(box).WithCodec(codec)
		billing.HandleInvoiceIssued(in, book, inbox.EventConfig{Codec: codec})
		// snippet: end
		return nil
	}())

	server.Close()
	m, err := publisher.InvoiceIssuedMessage(ctx, invoice)
	testenv.Must(t, err)
	fmt.Printf("%q\n", m.Key)
	inboxtest.New(t, in).Deliver(m)
	// Output:
	// "\x00\x00\x00\x00\x01\x10INV-1042"
	// INV-1042 1999
}
