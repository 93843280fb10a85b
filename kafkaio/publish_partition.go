package kafkaio

import (
	"encoding/binary"
	"fmt"
	"hash/crc32"
)

// A Partitioner maps keys to partitions as another client does by default, so that keys stay
// where that client put them. Messages without a key go to any partition.
type Partitioner string

// The partitioners. Each hashes an empty key like any other, for KeyOrder's sake.
const (
	JavaPartitioner       Partitioner = "java"       // murmur2; also franz-go's
	LibrdkafkaPartitioner Partitioner = "librdkafka" // CRC-32; also its Python, .NET and Go wrappers'
	SaramaPartitioner     Partitioner = "sarama"     // FNV-1a; also kafka-go's Hash
)

func (p Partitioner) check() error {
	switch p {
	case "", JavaPartitioner, LibrdkafkaPartitioner, SaramaPartitioner:
		return nil
	}
	return fmt.Errorf("the partitioner is %q; use java, librdkafka or sarama", string(p))
}

// over returns the mapping for a topic with n partitions.
func (p Partitioner) over(n int) func(key []byte) int {
	switch p {
	case LibrdkafkaPartitioner:
		return func(key []byte) int { return int(crc32.ChecksumIEEE(key) % uint32(n)) }
	case SaramaPartitioner:
		return func(key []byte) int {
			i := int(int32(fnv1a(key))) % n
			return max(i, -i)
		}
	default:
		return func(key []byte) int { return int(murmur2(key)&0x7fffffff) % n }
	}
}

func fnv1a(key []byte) uint32 {
	h := uint32(2166136261)
	for _, b := range key {
		h = (h ^ uint32(b)) * 16777619
	}
	return h
}

func murmur2(key []byte) uint32 {
	const seed, m = 0x9747b28c, 0x5bd1e995
	h := seed ^ uint32(len(key))
	for ; len(key) >= 4; key = key[4:] {
		k := binary.LittleEndian.Uint32(key) * m
		h = h*m ^ (k^k>>24)*m
	}
	if len(key) > 0 {
		for i, b := range key {
			h ^= uint32(b) << (8 * i)
		}
		h *= m
	}
	h = (h ^ h>>13) * m
	return h ^ h>>15
}
