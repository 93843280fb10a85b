package devserver_test

import (
	"os"
	"strings"
	"testing"

	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/postroom/postroom/internal/devserver"
	"github.com/postroom/postroom/internal/testing/testenv"
)

func openFolder(t *testing.T) *devserver.Folder {
	f, err := devserver.OpenFolder(t.TempDir(), testenv.Logger(t))
	testenv.Must(t, err)
	t.Cleanup(f.Close)
	return f
}

func TestKeptKafkaHidesAbortedRecordsInAFullAnswer(t *testing.T) {
	t.Parallel()
	broker, err := openFolder(t).StartKafka(0)
	testenv.Must(t, err)
	defer broker.Close()
	client, err := kgo.NewClient(kgo.SeedBrokers(broker.Addr()), kgo.TransactionalID("t"), kgo.ProducerBatchCompression(kgo.NoCompression()),
		kgo.DefaultProduceTopic("never-created"), kgo.RecordPartitioner(kgo.ManualPartitioner()))
	testenv.Must(t, err)
	defer client.Close()
	for _, key := range []string{"aborted", "aborted", "aborted", "committed"} {
		testenv.Must(t, client.BeginTransaction())
		testenv.Must(t, client.ProduceSync(t.Context(), &kgo.Record{Key: []byte(key), Value: make([]byte, 1000)}).FirstErr())
		testenv.Must(t, client.EndTransaction(t.Context(), key == "committed"))
	}
	reader, err := kgo.NewClient(kgo.SeedBrokers(broker.Addr()), kgo.ConsumeTopics("never-created"),
		kgo.FetchIsolationLevel(kgo.ReadCommitted()), kgo.FetchMaxBytes(2500), kgo.FetchMaxPartitionBytes(2500))
	testenv.Must(t, err)
	defer reader.Close()
	if got := reader.PollRecords(t.Context(), 1).Records(); len(got) != 1 || string(got[0].Key) != "committed" {
		t.Errorf("the first record is not the committed one: %d records", len(got))
	}
}

func TestKeptPostgresRefusesDataOfAnotherVersion(t *testing.T) {
	t.Parallel()
	f := openFolder(t)
	testenv.Must(t, os.MkdirAll(f.Path("postgres/data"), 0o700))
	testenv.Must(t, f.Write("postgres/data/PG_VERSION", "13\n"))
	if _, err := f.StartPostgres(t.Context(), 0); err == nil || !strings.Contains(err.Error(), "the data is of version 13") {
		t.Errorf("got %v", err)
	}
	if ignored, _ := os.ReadFile(f.Path(".gitignore")); string(ignored) != "*\n" {
		t.Errorf(".gitignore has %q", ignored)
	}
}
