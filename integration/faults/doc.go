// Package faults runs a bank on Postroom's real binaries, breaks things at random, and has
// package judge check the guarantees afterwards. Its tests need the build tag faults.
//
// The quick ones kill relays and consumers, and show that the judge catches broken variants. The others also start
// PostgreSQL servers and three Apache Kafka brokers, break those and the network between them, and restore and copy
// the consumers' database. In the run with every fault, two of the relays also serve tenants' outboxes. docs/guarantees.md has the commands.
package faults
