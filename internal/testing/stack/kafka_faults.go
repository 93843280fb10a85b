package stack

import (
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"time"

	"github.com/twmb/franz-go/pkg/kadm"

	"github.com/postroom/postroom/internal/testing/netfault"
)

// CutOff parts one node of three from the controllers, until [KafkaNode.Reconnect]. Clients and other brokers still
// reach it. The cluster gives its partitions new leaders some 6 seconds later, and the node never hears of that.
func (n *KafkaNode) CutOff() {
	id := strconv.Itoa(n.ID)
	for _, other := range n.cluster.Nodes {
		other.toController.SetRule(func(request []byte) netfault.Action {
			// These are the client ids of a node's broker and of its copy of the metadata log.
			if from := clientID(request); other == n || from == id || from == "raft-client-"+id {
				return netfault.Reset
			}
			return netfault.Pass
		})
	}
}

// Reconnect ends [KafkaNode.CutOff].
func (n *KafkaNode) Reconnect() {
	for _, other := range n.cluster.Nodes {
		other.toController.SetRule(nil)
	}
}

// clientID reads a request's header: its size, key, version and serial number, and then the id.
func clientID(request []byte) string {
	const at = 14
	if len(request) < at {
		return ""
	}
	return string(request[at:min(len(request), at+int(binary.BigEndian.Uint16(request[at-2:])))])
}

// SetQuota limits the bytes a second that a client id may produce to, and fetch from, each broker. Zero lifts a limit.
// Brokers learn of it a moment later.
func (k *Kafka) SetQuota(ctx context.Context, clientID string, produce, fetch int) error {
	return k.Nodes[0].admin(ctx, func(ctx context.Context, admin *kadm.Client) error {
		altered, err := admin.AlterClientQuotas(ctx, []kadm.AlterClientQuotaEntry{{
			Entity: kadm.ClientQuotaEntity{{Type: "client-id", Name: &clientID}},
			Ops: []kadm.AlterClientQuotaOp{
				{Key: "producer_byte_rate", Value: float64(produce), Remove: produce == 0},
				{Key: "consumer_byte_rate", Value: float64(fetch), Remove: fetch == 0},
			},
		}})
		for _, a := range altered {
			err = errors.Join(err, a.Err)
		}
		return err
	})
}

// Leader returns the node that leads a partition, once it has one. All nodes must be well.
func (k *Kafka) Leader(ctx context.Context, topic string, partition int32) (*KafkaNode, error) {
	p, err := k.Nodes[0].awaitPartition(ctx, topic, partition, func(p kadm.PartitionDetail) bool { return p.Leader > 0 })
	if err != nil {
		return nil, err
	}
	return k.Nodes[p.Leader-1], nil
}

// ElectUnclean makes a partition lose acknowledged records: those that write has acknowledged, while only the leader
// is in sync. The partition needs two replicas among three nodes, and min.insync.replicas=1. It freezes
// first the follower and then the leader, and returns when the follower leads and both are in sync, which can take a minute.
func (k *Kafka) ElectUnclean(ctx context.Context, topic string, partition int32, write func()) error {
	p, err := k.Nodes[0].awaitPartition(ctx, topic, partition, func(p kadm.PartitionDetail) bool { return len(p.Replicas) == 2 && len(p.ISR) == 2 })
	if err != nil {
		return err
	}
	if len(k.Nodes) != 3 {
		return errors.New("an unclean election needs three nodes")
	}
	at := slices.Index(p.Replicas, p.Leader)
	leader, follower, third := k.Nodes[p.Leader-1], k.Nodes[p.Replicas[1-at]-1], k.Nodes[6-p.Replicas[0]-p.Replicas[1]-1]

	follower.Freeze()
	defer follower.Thaw()
	if _, err := leader.awaitPartition(ctx, topic, partition, func(p kadm.PartitionDetail) bool { return len(p.ISR) == 1 }); err != nil {
		return err
	}
	// Nothing shows from outside when the follower's last fetch has expired, or when the leader's last thread has stopped.
	// Before either, the follower could still get the records.
	time.Sleep(time.Second)
	write()
	leader.Freeze()
	defer leader.Thaw()
	time.Sleep(time.Second)
	follower.Thaw()
	err = third.process.Await(ctx, func(ctx context.Context) error {
		return third.admin(ctx, func(ctx context.Context, admin *kadm.Client) error {
			topics, err := admin.ListTopics(ctx, topic)
			switch now := topics[topic].Partitions[partition].Leader; {
			case err != nil || int(now) == follower.ID:
				return err
			case now < 0:
				_, err = admin.ElectLeaders(ctx, kadm.ElectLiveReplica, kadm.TopicsSet{topic: {partition: {}}})
			}
			return errors.Join(fmt.Errorf("node %d does not lead yet", follower.ID), err)
		})
	})
	if err != nil {
		return err
	}
	// The former leader takes records, and loses them, until it learns that it has been deposed.
	leader.Thaw()
	_, err = third.awaitPartition(ctx, topic, partition, func(p kadm.PartitionDetail) bool { return len(p.ISR) == 2 })
	return err
}

func (n *KafkaNode) awaitPartition(ctx context.Context, topic string, partition int32, ready func(kadm.PartitionDetail) bool) (p kadm.PartitionDetail, err error) {
	err = n.process.Await(ctx, func(ctx context.Context) error {
		return n.admin(ctx, func(ctx context.Context, admin *kadm.Client) error {
			topics, err := admin.ListTopics(ctx, topic)
			if p = topics[topic].Partitions[partition]; len(p.Replicas) == 0 || !ready(p) {
				return errors.Join(fmt.Errorf("%s/%d has the leader %d and %v in sync", topic, partition, p.Leader, p.ISR), err)
			}
			return nil
		})
	})
	return p, err
}
