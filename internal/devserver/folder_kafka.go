package devserver

import (
	"crypto/rand"
	"errors"
	"fmt"
	"log/slog"
	"math"
	"strings"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kfake"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/postroom/postroom/internal/wire"
)

// A KeptKafka is an in-process broker whose topics, records and offsets stay in a [Folder].
// It creates any topic that a client asks about.
type KeptKafka struct {
	cluster *kfake.Cluster
	port    int
	log     *slog.Logger
}

const defaultPartitions = 3

// StartKafka starts the folder's broker. port may be zero.
func (f *Folder) StartKafka(port int) (_ *KeptKafka, err error) {
	k := &KeptKafka{log: f.log}
	if k.port, err = f.Port("kafka", port); err != nil {
		return nil, err
	}
	// The id is used only the first time. Writes are synced, since the relay deletes what is acknowledged.
	k.cluster, err = kfake.NewCluster(kfake.Ports(k.port), kfake.DataDir(f.Path("kafka")), kfake.SyncWrites(),
		kfake.ClusterID("dev-"+rand.Text()), kfake.DefaultNumPartitions(defaultPartitions), kfake.WithLogger(brokerLog{f.log}))
	if err != nil {
		return nil, fmt.Errorf("start Kafka in %s: %w", f.Path("kafka"), err)
	}
	k.cluster.Control(func(req kmsg.Request) (kmsg.Response, error, bool) {
		switch req := req.(type) {
		case *kmsg.MetadataRequest:
			k.createAskedFor(req)
		case *kmsg.FetchRequest:
			capByPartition(req)
		}
		return nil, nil, false // the broker answers
	})
	return k, nil
}

// createAskedFor stands in for kfake's own creation, which needs the client's consent and is lost in a crash.
func (k *KeptKafka) createAskedFor(req *kmsg.MetadataRequest) {
	for _, t := range req.Topics {
		if t.Topic == nil {
			continue
		}
		if err := k.CreateTopic(*t.Topic, 0); err != nil {
			k.log.Debug("cannot create a topic", "error", err) // the client reports it as missing
		}
	}
}

// capByPartition shares a fetch's cap out among its partitions. When an answer reaches the overall cap,
// kfake leaves out its list of aborted transactions, and their records would pass for committed.
func capByPartition(req *kmsg.FetchRequest) {
	var partitions int32
	for _, t := range req.Topics {
		partitions += int32(len(t.Partitions))
	}
	for _, t := range req.Topics {
		for i := range t.Partitions {
			t.Partitions[i].PartitionMaxBytes = min(t.Partitions[i].PartitionMaxBytes, max(1, req.MaxBytes/partitions))
		}
	}
	req.MaxBytes = math.MaxInt32
}

// CreateTopic leaves a topic that exists as it is. Zero partitions means the default.
func (k *KeptKafka) CreateTopic(name string, partitions int) error {
	if err := wire.CheckTopic(name); err != nil {
		return err
	}
	switch err := k.cluster.CreateTopic(name, int32(partitions), nil); {
	case err == nil:
		k.log.Info("created a topic", "topic", name)
	case !errors.Is(err, kerr.TopicAlreadyExists):
		return fmt.Errorf("create the topic %s: %w", name, err)
	case partitions != 0:
		if has := len(k.cluster.PartitionInfos(name)); has != partitions {
			k.log.Warn("the topic exists, and keeps its partitions", "topic", name, "partitions", has)
		}
	}
	return nil
}

// Addr is the broker's host and port.
func (k *KeptKafka) Addr() string { return Loopback(k.port) }

// Close stops the broker.
func (k *KeptKafka) Close() { k.cluster.Close() }

// brokerLog passes on the broker's troubles, such as a full disk, but not its remarks on synced writes.
type brokerLog struct{ log *slog.Logger }

func (b brokerLog) Logf(level kfake.LogLevel, format string, args ...any) {
	if level <= kfake.LogLevelWarn && !strings.Contains(format, " slow") {
		b.log.Warn("Kafka: " + fmt.Sprintf(format, args...))
	}
}
