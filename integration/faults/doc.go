// Package faults runs a bank on Postroom's real binaries, breaks things at random, and has
// package judge check the guarantees afterwards.
//
// By default it kills relays and consumers, and shows that the judge catches broken variants.
// With the build tag faults it also starts PostgreSQL servers and three Apache Kafka brokers, breaks those
// and the network between them, and restores and copies the consumers' database. docs/guarantees.md has the commands.
package faults
