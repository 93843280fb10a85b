package stack

import (
	"cmp"
	"context"
	"crypto/rand"
	"encoding/base64"
	"errors"
	"fmt"
	"maps"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"strings"
	"syscall"
	"time"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kgo"
	"golang.org/x/sync/errgroup"

	"github.com/postroom/postroom/internal/devserver"
	"github.com/postroom/postroom/internal/testing/netfault"
)

// KafkaConfig tunes a private Apache Kafka.
type KafkaConfig struct {
	// Version is "4", "3.9" or a full version. Empty means POSTROOM_KAFKA_VERSION, or else "4".
	Version string
	// Nodes is 1 or 3; zero means 1. Three replicate each partition, and need two in sync.
	Nodes int
	// Secure adds a listener with TLS and SASL, and one with mutual TLS.
	Secure bool
	// Advertise, if set, gets each node's plain-text address before the node starts, and returns
	// the address for clients to use, such as a proxy's. Brokers reach each other directly.
	Advertise func(addr string) (string, error)
	// Settings override the brokers' properties.
	Settings map[string]string
	// Optimize runs Java for throughput, as a benchmark needs, and not for a quick start.
	Optimize bool
}

// Kafka is a private Apache Kafka cluster in KRaft mode.
type Kafka struct {
	// Nodes[i] has the node id i+1.
	Nodes []*KafkaNode

	cfg       KafkaConfig
	dir, jars string
	authority *authority
}

// A KafkaNode is a broker that is also a controller. Its methods must not be called concurrently.
type KafkaNode struct {
	ID int

	cluster *Kafka
	dir     string
	// The listeners' addresses.
	plain, advertised, internal, controller, sasl, mutual string
	process                                               *devserver.Process
	// toController carries all requests to the node's controller. It is nil in a cluster of one.
	toController *netfault.Proxy
}

// StartKafka makes a new cluster in a temporary folder, and waits until it serves groups.
// It needs Java 17, and Maven on first use.
func StartKafka(ctx context.Context, cfg KafkaConfig) (*Kafka, error) {
	k := &Kafka{cfg: cfg}
	if err := k.start(ctx); err != nil {
		k.Close()
		return nil, fmt.Errorf("start Kafka: %w", err)
	}
	return k, nil
}

func (k *Kafka) start(ctx context.Context) (err error) {
	count := cmp.Or(k.cfg.Nodes, 1)
	if count != 1 && count != 3 {
		return fmt.Errorf("a cluster has 1 or 3 nodes, not %d", count)
	}
	if _, err := exec.LookPath("java"); err != nil {
		return errors.New("java is not on the PATH; install Java 17 or later")
	}
	if k.jars, err = KafkaJars(ctx, k.cfg.Version); err != nil {
		return err
	}
	if k.dir, err = os.MkdirTemp("", "postroom-kafka-"); err != nil {
		return err
	}
	if k.cfg.Secure {
		if err := k.makeCertificates(); err != nil {
			return err
		}
	}
	for id := 1; id <= count; id++ {
		if err := k.addNode(id); err != nil {
			return err
		}
	}
	// Made from text, so that it never starts with a dash and is taken for a flag.
	clusterID := base64.RawURLEncoding.EncodeToString([]byte(rand.Text()[:16]))
	starting, startCtx := errgroup.WithContext(ctx)
	for _, n := range k.Nodes {
		starting.Go(func() error {
			if err := n.format(startCtx, clusterID); err != nil {
				return err
			}
			return n.Start(startCtx)
		})
	}
	if err := starting.Wait(); err != nil {
		return err
	}
	err = k.Nodes[0].process.Await(ctx, func(ctx context.Context) error {
		return k.Nodes[0].admin(ctx, func(ctx context.Context, admin *kadm.Client) error {
			_, err := admin.FetchOffsets(ctx, "warm-up") // the first group request makes the offsets topic
			return err
		})
	})
	if err == nil && k.cfg.Secure {
		err = k.SetSCRAMPassword(ctx, KafkaUser, KafkaPassword)
	}
	return err
}

func (k *Kafka) addNode(id int) (err error) {
	n := &KafkaNode{ID: id, cluster: k, dir: filepath.Join(k.dir, strconv.Itoa(id))}
	for _, addr := range []*string{&n.plain, &n.internal, &n.controller, &n.sasl, &n.mutual} {
		port, err := devserver.FreePort()
		if err != nil {
			return err
		}
		*addr = devserver.Loopback(port)
	}
	n.advertised = n.plain
	if k.cfg.Advertise != nil {
		if n.advertised, err = k.cfg.Advertise(n.plain); err != nil {
			return err
		}
	}
	if k.cfg.Nodes > 1 {
		if n.toController, err = netfault.Start(n.controller); err != nil {
			return err
		}
	}
	k.Nodes = append(k.Nodes, n)
	return os.Mkdir(n.dir, 0o700)
}

// Brokers returns the plain-text addresses that clients use.
func (k *Kafka) Brokers() []string { return k.each(func(n *KafkaNode) string { return n.advertised }) }

// DirectBrokers returns plain-text addresses that bypass [KafkaConfig.Advertise], for a checker.
func (k *Kafka) DirectBrokers() []string {
	return k.each(func(n *KafkaNode) string { return n.internal })
}

func (k *Kafka) each(of func(*KafkaNode) string) []string {
	all := make([]string, len(k.Nodes))
	for i, n := range k.Nodes {
		all[i] = of(n)
	}
	return all
}

// Close kills the nodes and removes their data.
func (k *Kafka) Close() {
	for _, n := range k.Nodes {
		if n.Kill(); n.toController != nil {
			n.toController.Close()
		}
	}
	if k.dir != "" {
		_ = os.RemoveAll(k.dir)
	}
}

// Java returns a command that runs a class from Kafka's jars, such as one of its tools.
func (k *Kafka) Java(ctx context.Context, class string, args ...string) *exec.Cmd {
	flags := []string{"-Xms128m", "-Xmx512m", "-XX:+UseSerialGC", "-XX:TieredStopAtLevel=1"}
	if k.cfg.Optimize {
		flags = []string{"-Xms1g", "-Xmx1g", "-Xmn600m", "-XX:+AlwaysPreTouch", "-XX:+UseSerialGC"}
	}
	flags = append(flags, "-XX:-UsePerfData", "-Djava.io.tmpdir="+k.dir, "-Dorg.slf4j.simpleLogger.defaultLogLevel=warn",
		"-Dorg.slf4j.simpleLogger.showDateTime=true", "-cp", filepath.Join(k.jars, "*"), class)
	return exec.CommandContext(ctx, "java", append(flags, args...)...)
}

func (n *KafkaNode) properties() map[string]string {
	k := n.cluster
	replicas, inSync := strconv.Itoa(len(k.Nodes)), strconv.Itoa(len(k.Nodes)/2+1)
	voters := k.each(func(n *KafkaNode) string { return fmt.Sprintf("%d@%s", n.ID, n.voter()) })
	p := map[string]string{
		"process.roles":                  "broker,controller",
		"node.id":                        strconv.Itoa(n.ID),
		"log.dirs":                       filepath.Join(n.dir, "data"),
		"controller.quorum.voters":       strings.Join(voters, ","),
		"controller.listener.names":      "CONTROLLER",
		"inter.broker.listener.name":     "INTERNAL",
		"listeners":                      "PLAINTEXT://" + n.plain + ",INTERNAL://" + n.internal + ",CONTROLLER://" + n.controller,
		"advertised.listeners":           "PLAINTEXT://" + n.advertised + ",INTERNAL://" + n.internal,
		"listener.security.protocol.map": "PLAINTEXT:PLAINTEXT,INTERNAL:PLAINTEXT,CONTROLLER:PLAINTEXT,SECURE:SASL_SSL,MUTUAL:SSL",
		"auto.create.topics.enable":      "false",

		"default.replication.factor":               replicas,
		"offsets.topic.replication.factor":         replicas,
		"transaction.state.log.replication.factor": replicas,
		"min.insync.replicas":                      inSync,
		"transaction.state.log.min.isr":            inSync,

		// Small and quick, for tests on a small machine.
		"offsets.topic.num.partitions":         replicas,
		"transaction.state.log.num.partitions": replicas,
		"group.initial.rebalance.delay.ms":     "0",
		"group.min.session.timeout.ms":         "100",
		"broker.heartbeat.interval.ms":         "500",
		"broker.session.timeout.ms":            "6000",
		"replica.lag.time.max.ms":              "10000",
		"log.cleaner.dedupe.buffer.size":       "8388608",
		"log.cleaner.backoff.ms":               "500",
		"log.index.size.max.bytes":             "1048576",
		"num.network.threads":                  "2",
		"num.io.threads":                       "4",
	}
	if k.cfg.Secure {
		n.addSecureListeners(p)
	}
	if n.toController != nil {
		p["advertised.listeners"] += ",CONTROLLER://" + n.voter()
	}
	maps.Copy(p, k.cfg.Settings)
	return p
}

// voter is the address at which other nodes reach this one's controller.
func (n *KafkaNode) voter() string {
	if n.toController != nil {
		return n.toController.Addr()
	}
	return n.controller
}

func (n *KafkaNode) configFile() string { return filepath.Join(n.dir, "server.properties") }

func (n *KafkaNode) format(ctx context.Context, clusterID string) error {
	var file strings.Builder
	for name, value := range n.properties() {
		fmt.Fprintf(&file, "%s=%s\n", name, value)
	}
	if err := os.WriteFile(n.configFile(), []byte(file.String()), 0o600); err != nil {
		return err
	}
	out, err := n.cluster.Java(ctx, "kafka.tools.StorageTool", "format", "-t", clusterID, "-c", n.configFile()).CombinedOutput()
	if err != nil {
		return fmt.Errorf("format node %d: %w\n%s", n.ID, err, out)
	}
	return nil
}

// Start starts the node again after [KafkaNode.Kill] or [KafkaNode.Stop], with its data and ports,
// and waits until it serves. That takes a majority of the nodes, so start several side by side.
func (n *KafkaNode) Start(ctx context.Context) (err error) {
	if n.process != nil {
		return fmt.Errorf("node %d is already running", n.ID)
	}
	cmd := n.cluster.Java(context.Background(), "kafka.Kafka", n.configFile())
	cmd.Dir = n.dir
	n.process, err = devserver.StartServer(ctx, cmd, syscall.SIGKILL, func(ctx context.Context) error {
		return n.admin(ctx, func(ctx context.Context, admin *kadm.Client) error {
			cluster, err := admin.BrokerMetadata(ctx)
			for _, b := range cluster.Brokers {
				if int(b.NodeID) == n.ID {
					return nil
				}
			}
			return errors.Join(fmt.Errorf("node %d has not joined the cluster", n.ID), err)
		})
	})
	return err
}

// admin lends do a new client, which has nothing cached.
func (n *KafkaNode) admin(ctx context.Context, do func(context.Context, *kadm.Client) error) error {
	ctx, cancel := context.WithTimeout(ctx, 5*time.Second)
	defer cancel()
	client, err := kgo.NewClient(kgo.SeedBrokers(n.internal), kgo.RequestRetries(0))
	if err != nil {
		return err
	}
	defer client.Close()
	return do(ctx, kadm.NewClient(client))
}

// Kill ends the node with SIGKILL.
func (n *KafkaNode) Kill() { n.end(syscall.SIGKILL) }

// Stop shuts the node down cleanly, which hands its partitions over first.
func (n *KafkaNode) Stop() { n.end(syscall.SIGTERM) }

func (n *KafkaNode) end(sig syscall.Signal) {
	if n.process != nil {
		_ = n.process.Stop(sig, devserver.StopTimeout)
		n.process = nil
	}
}

// Freeze suspends the node with SIGSTOP. Its sockets stay open and go silent.
func (n *KafkaNode) Freeze() { n.signal(syscall.SIGSTOP) }

// Thaw lets a frozen node go on.
func (n *KafkaNode) Thaw() { n.signal(syscall.SIGCONT) }

func (n *KafkaNode) signal(sig syscall.Signal) {
	if n.process != nil {
		n.process.Signal(sig)
	}
}

// Log returns the end of the node's log.
func (n *KafkaNode) Log() string { return devserver.LogTail(filepath.Join(n.dir, "server.log")) }
