package broker

import (
	"errors"
	"fmt"
	"slices"

	"github.com/segmentio/kafka-go"
	"github.com/segmentio/kafka-go/protocol"

	"github.com/postroom/postroom/retry"
)

// A Remedy is what a client does about an error.
type Remedy int

// The remedies.
const (
	// Retry is for a fault that may pass, and for every error that the table lacks: report it, and try again.
	Retry Remedy = iota
	// Await is for a routine delay: ask the same broker again.
	Await
	// FindLeader means fresh metadata, and then another try.
	FindLeader
	// FindCoordinator means to look the coordinator up, and then another try.
	FindCoordinator
	// Rejoin means that the group has moved on from this member's generation.
	Rejoin
	// Reposition means that the partition does not hold the offset.
	Reposition
	// Shrink means that the batch was refused for its size.
	Shrink
	// DropRecord means that the batch was refused for a record that the broker will never take.
	DropRecord
	// NewEpoch means that the partition has lost track of the producer's sequence numbers.
	NewEpoch
	// Yield means that another client has taken this one's identity.
	Yield
	// NoTransactionalID means that the request would pass without the transactional id.
	NoTransactionalID
	// Reconfigure means that every try fails until an operator changes a setting or a permission.
	Reconfigure
)

// A Code says what one of Kafka's error codes means to us.
type Code struct {
	Remedy Remedy
	// Class is the verdict for a program that calls Kafka itself. It is unknown where a write may have been stored.
	Class retry.Class
	// Requests are those of ours that can be answered with the code.
	Requests []protocol.ApiKey
	// Advice is an operator's next step, if there is one.
	Advice string
}

const (
	produce, fetch, listOffsets, epochEnd = protocol.Produce, protocol.Fetch, protocol.ListOffsets, protocol.OffsetForLeaderEpoch
	join, syncGroup, heartbeat, leave     = protocol.JoinGroup, protocol.SyncGroup, protocol.Heartbeat, protocol.LeaveGroup
	commit, committed, find               = protocol.OffsetCommit, protocol.OffsetFetch, protocol.FindCoordinator
	describe, configs, create             = protocol.Metadata, protocol.DescribeConfigs, protocol.CreateTopics
	initID, handshake, authenticate       = protocol.InitProducerId, protocol.SaslHandshake, protocol.SaslAuthenticate
	// The second is ConsumerGroupDescribe, which kafka-go lacks.
	members, newMembers protocol.ApiKey = protocol.DescribeGroups, 69

	retryable, unknown, permanent, person = retry.ClassRetryable, retry.ClassUnknown, retry.ClassPermanent, retry.ClassNeedsPerson

	// These are later than kafka-go's list.
	unreleasedInstanceID, transactionAbortable kafka.Error = 111, 120
)

func of(requests ...protocol.ApiKey) []protocol.ApiKey { return requests }

var (
	ofLeaders      = of(produce, fetch, listOffsets, epochEnd)
	ofCoordinators = of(find, join, syncGroup, heartbeat, leave, commit, committed, members, newMembers, initID)
	ofAll          = slices.Concat(ofLeaders, ofCoordinators, of(describe, configs, create))
)

// Codes has the error codes of every request that we send, in the versions that we send. Its sources are Errors.java,
// the lists in each request's Response class, and the Java client's handlers, all of Kafka 4.0.
var Codes = map[kafka.Error]Code{
	// Any request.
	kafka.Unknown:            {Retry, unknown, ofAll, "see the broker's log"},
	kafka.RequestTimedOut:    {Retry, unknown, of(produce, commit, initID, create), "check that the replicas and the controller are up"},
	kafka.NetworkException:   {Retry, unknown, of(produce), ""},
	kafka.BrokerNotAvailable: {Retry, retryable, of(describe, create), ""},
	kafka.InvalidRequest:     {Reconfigure, permanent, ofAll, "see the broker's log"},
	kafka.UnsupportedVersion: {Reconfigure, permanent, ofAll, "the broker lacks a feature that this needs"},

	// Logging in, and permissions.
	kafka.UnsupportedSASLMechanism: {Reconfigure, person, of(handshake), "choose a mechanism that the listener offers"},
	kafka.IllegalSASLState:         {Reconfigure, person, of(handshake, authenticate), "check that the listener uses SASL"},
	kafka.SASLAuthenticationFailed: {Reconfigure, person, of(authenticate), "check the credentials"},
	kafka.TopicAuthorizationFailed: {Reconfigure, person, of(produce, fetch, listOffsets, epochEnd, commit, committed, describe, configs, create),
		"grant Read on the topic to consume, Write to publish, or Create to create it"},
	kafka.GroupAuthorizationFailed: {Reconfigure, person, of(find, join, syncGroup, heartbeat, leave, commit, committed, members, newMembers), "grant Read on the group"},
	kafka.ClusterAuthorizationFailed: {Reconfigure, person, of(produce, initID, create),
		"grant Write on a topic; before Kafka 2.8 also IdempotentWrite on the cluster; with MSK's IAM kafka-cluster:WriteDataIdempotently"},
	kafka.TransactionalIDAuthorizationFailed: {NoTransactionalID, person, of(produce, find, initID), "grant Write on the transactional ids that start with postroom-"},

	// Leaders and topics.
	kafka.UnknownTopicOrPartition: {FindLeader, retryable, of(produce, fetch, listOffsets, epochEnd, commit, committed, describe, configs), ""},
	kafka.LeaderNotAvailable:      {FindLeader, retryable, of(produce, listOffsets, describe), ""},
	kafka.NotLeaderForPartition:   {FindLeader, unknown, ofLeaders, ""}, // a leader that is deposed after it appended says this too
	kafka.ReplicaNotAvailable:     {FindLeader, retryable, of(fetch, listOffsets, epochEnd, describe), ""},
	kafka.KafkaStorageError:       {FindLeader, unknown, ofLeaders, "check the broker's disks"},
	kafka.ListenerNotFound:        {FindLeader, retryable, of(describe), "give every broker this listener"},
	kafka.FencedLeaderEpoch:       {FindLeader, retryable, of(fetch, listOffsets, epochEnd), ""},
	kafka.UnknownLeaderEpoch:      {FindLeader, retryable, of(fetch, listOffsets, epochEnd), ""},
	kafka.UnknownTopicID:          {FindLeader, retryable, of(fetch, commit), ""},
	kafka.InconsistentTopicID:     {FindLeader, retryable, of(fetch), ""},
	kafka.OffsetNotAvailable:      {FindLeader, retryable, of(fetch, listOffsets), ""},
	kafka.InvalidTopic:            {Reconfigure, permanent, of(produce, describe, configs, create), "the topic is internal, or its name is not allowed"},

	// Reading. We open no fetch session.
	kafka.OffsetOutOfRange:         {Reposition, permanent, of(fetch), ""},
	kafka.FetchSessionIDNotFound:   {Retry, retryable, of(fetch), ""},
	kafka.InvalidFetchSessionEpoch: {Retry, retryable, of(fetch), ""},
	kafka.FetchSessionTopicIDError: {Retry, retryable, of(fetch), ""},

	// Writing.
	kafka.InvalidMessage:               {Retry, retryable, of(produce, fetch), "bytes were damaged; if that lasts, check the network and the broker's disks"},
	kafka.NotEnoughReplicas:            {Retry, retryable, of(produce), "fewer replicas are in sync than min.insync.replicas"},
	kafka.NotEnoughReplicasAfterAppend: {Retry, unknown, of(produce), "fewer replicas are in sync than min.insync.replicas"},
	kafka.MessageSizeTooLarge:          {Shrink, permanent, of(produce), "raise the topic's max.message.bytes"},
	kafka.RecordListTooLarge:           {Shrink, permanent, of(produce), "raise the topic's segment.bytes"},
	kafka.InvalidRecord:                {DropRecord, permanent, of(produce), ""},
	kafka.InvalidTimestamp:             {Reconfigure, permanent, of(produce), "check this machine's clock against the broker's"},
	kafka.InvalidRequiredAcks:          {Reconfigure, permanent, of(produce), "the broker must allow acks=all"},
	kafka.UnsupportedForMessageFormat:  {Reconfigure, permanent, of(produce, listOffsets, initID), "the topic needs message format 0.11 or later"},
	kafka.UnsupportedCompressionType:   {Reconfigure, permanent, of(produce, fetch), "choose a compression that the broker supports"},
	kafka.OutOfOrderSequenceNumber:     {NewEpoch, unknown, of(produce), ""},
	kafka.DuplicateSequenceNumber:      {NewEpoch, unknown, of(produce), ""},
	kafka.UnknownProducerId:            {NewEpoch, unknown, of(produce), ""},
	kafka.InvalidProducerEpoch:         {Yield, permanent, of(produce, initID), ""},
	kafka.ProducerFenced:               {Yield, permanent, of(produce, initID), ""},
	kafka.InvalidTransactionState:      {NoTransactionalID, unknown, of(produce), ""},
	kafka.InvalidProducerIDMapping:     {NoTransactionalID, unknown, of(produce, initID), ""},
	kafka.InvalidTransactionTimeout:    {NoTransactionalID, permanent, of(initID), "raise the brokers' transaction.max.timeout.ms to 10 seconds"},
	transactionAbortable:               {NoTransactionalID, unknown, of(produce, initID), ""},
	kafka.ConcurrentTransactions:       {Await, retryable, of(initID), ""},

	// Coordinators and groups.
	kafka.GroupLoadInProgress:          {Await, retryable, ofCoordinators, ""},
	kafka.GroupCoordinatorNotAvailable: {FindCoordinator, retryable, ofCoordinators, "if that lasts, check that the cluster has enough brokers for its internal topics"},
	kafka.NotCoordinatorForGroup:       {FindCoordinator, retryable, ofCoordinators, ""},
	kafka.UnstableOffsetCommit:         {Await, retryable, of(committed), ""},
	kafka.RebalanceInProgress:          {Rejoin, retryable, of(join, syncGroup, heartbeat, commit), ""},
	kafka.IllegalGeneration:            {Rejoin, unknown, of(syncGroup, heartbeat, commit), ""},
	kafka.UnknownMemberId:              {Rejoin, unknown, of(join, syncGroup, heartbeat, leave, commit), ""},
	kafka.MemberIDRequired:             {Rejoin, retryable, of(join), ""},
	kafka.GroupIdNotFound:              {Rejoin, unknown, of(commit, committed, newMembers), ""},
	kafka.FencedInstanceID:             {Yield, person, of(join, syncGroup, heartbeat, leave, commit), "give each replica an instance id of its own"},
	unreleasedInstanceID:               {Retry, retryable, of(join), "a member of the new group protocol still has this instance id"},
	kafka.InconsistentGroupProtocol: {Reconfigure, person, of(join, syncGroup),
		"stop the group's other clients, or give this consumer a group id of its own"},
	kafka.InvalidGroupId:          {Reconfigure, permanent, of(join, syncGroup, heartbeat, leave, commit, committed, members, newMembers), "choose another group id"},
	kafka.InvalidSessionTimeout:   {Reconfigure, permanent, of(join), "keep it between group.min.session.timeout.ms and group.max.session.timeout.ms"},
	kafka.GroupMaxSizeReached:     {Reconfigure, person, of(join), "run fewer replicas, or raise group.max.size"},
	kafka.OffsetMetadataTooLarge:  {Reconfigure, permanent, of(commit), "raise the brokers' offset.metadata.max.bytes"},
	kafka.InvalidCommitOffsetSize: {Reconfigure, permanent, of(commit), "raise max.message.bytes of __consumer_offsets"},

	// Creating a topic.
	kafka.NotController:            {FindLeader, retryable, of(create), ""},
	kafka.ThrottlingQuotaExceeded:  {Await, retryable, of(create), ""},
	kafka.TopicAlreadyExists:       {Reconfigure, permanent, of(create), ""},
	kafka.InvalidPartitionNumber:   {Reconfigure, permanent, of(create), "give a number of partitions"},
	kafka.InvalidReplicationFactor: {Reconfigure, permanent, of(create), "ask for no more replicas than there are brokers"},
	kafka.InvalidReplicaAssignment: {Reconfigure, permanent, of(create), ""},
	kafka.InvalidConfiguration:     {Reconfigure, permanent, of(create), "check the topic's settings"},
	kafka.PolicyViolation:          {Reconfigure, permanent, of(create, produce), "see the cluster's policies and limits"},
}

func codeOf(err error) Code {
	code, _ := errors.AsType[kafka.Error](err)
	return Codes[code]
}

// RemedyFor returns what to do about err.
func RemedyFor(err error) Remedy { return codeOf(err).Remedy }

// Advise adds an operator's next step to err, if it has a code with one.
func Advise(err error) error {
	if advice := codeOf(err).Advice; advice != "" {
		return fmt.Errorf("%w (%s)", err, advice)
	}
	return err
}
