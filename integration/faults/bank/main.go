// Bank is the consumer that the fault run kills and restarts. With -flaw it is deliberately
// broken in one way, from outside the product, to show that the judge notices.
package main

import (
	"context"
	"flag"
	"log"
	"os"
	"os/signal"
	"syscall"

	"github.com/postroom/postroom/kafkaio"
	"github.com/postroom/postroom/pgio"
)

var (
	role          = flag.String("role", "consumer", "consumer, downstream or relay")
	flaw          = flag.String("flaw", "", "how to be broken; see flaws.go")
	topic         = flag.String("topic", "", "the topic of postings")
	group         = flag.String("group", "", "the consumer group")
	providerURL   = flag.String("provider", "", "where payouts go")
	mendedFile    = flag.String("fixed", "", "a file whose existence lets stuck postings through")
	struckFile    = flag.String("struck", "", "a file to create once the flaw has put the unlucky account's posting at risk")
	hasty         = flag.Bool("hasty", false, "use short timeouts and intervals")
	form          = flag.String("form", "single", "single, shared or batch: how many messages a transaction and a handler take")
	receipts      = flag.Bool("receipts", false, "enqueue a follow-up for each posting")
	receiptSuffix = flag.String("receipt-suffix", "", "only for the accounts whose names end in this")
	onPgx         = flag.Bool("pgx", false, "consume on a pgx pool")
	schema        = os.Getenv("POSTROOM_SCHEMA")
)

func main() {
	flag.Parse()
	ctx, stop := signal.NotifyContext(context.Background(), syscall.SIGTERM)
	err := run(ctx)
	stop()
	if err != nil {
		log.Fatal(err)
	}
}

func run(ctx context.Context) error {
	connector, err := pgio.NewConnector(os.Getenv("POSTROOM_DATABASE_URL"), pgio.Config{})
	if err != nil {
		return err
	}
	kafka, err := kafkaio.New(kafkaio.Config{Brokers: []string{os.Getenv("POSTROOM_BROKERS")}})
	if err != nil {
		return err
	}
	if *role == "relay" {
		return runCarelessRelay(ctx, connector, kafka)
	}
	if *role == "downstream" {
		return consumeReceipts(ctx, connector.Open(), kafka)
	}
	if *onPgx {
		return consumeOnPgx(ctx, os.Getenv("POSTROOM_DATABASE_URL"), kafka)
	}
	return consumeOnSQLX(ctx, connector.Open(), kafka)
}
