package broker

import (
	"fmt"

	"github.com/segmentio/kafka-go"
	"github.com/segmentio/kafka-go/protocol"
)

// Versions is a range of a request's versions.
type Versions struct{ Min, Max int16 }

// libraryVersions pins the requests that kafka-go encodes for us. A program may build with a later kafka-go, whose
// further versions have fields that we do not fill. A [RawRequest] has its own range.
var libraryVersions = map[protocol.ApiKey]Versions{
	protocol.ApiVersions:      {0, 0},
	protocol.SaslHandshake:    {1, 1},
	protocol.SaslAuthenticate: {0, 1},
	protocol.FindCoordinator:  {0, 2},
	protocol.InitProducerId:   {0, 4},
	protocol.ListOffsets:      {1, 5},
	protocol.OffsetFetch:      {2, 5},
	protocol.JoinGroup:        {1, 7},
	protocol.SyncGroup:        {0, 5},
	protocol.CreateTopics:     {0, 5},
	protocol.DescribeConfigs:  {0, 3},
}

// version returns the highest version of a request that both sides speak.
func (cn *conn) version(key protocol.ApiKey, ours Versions) (int16, error) {
	theirs, ok := cn.offered[key]
	if key == protocol.ApiVersions {
		return ours.Max, nil
	}
	if !ok {
		return 0, fmt.Errorf("the broker takes no %v request: %w", key, kafka.UnsupportedVersion)
	}
	version := min(ours.Max, theirs.Max)
	if version < max(ours.Min, theirs.Min) {
		return 0, fmt.Errorf("the broker takes versions %d to %d of %v, and this client sends %d to %d: %w",
			theirs.Min, theirs.Max, key, ours.Min, ours.Max, kafka.UnsupportedVersion)
	}
	return version, nil
}
