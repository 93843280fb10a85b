// Package state defines, once, each kind of case and its states, reasons and actions, with the words
// that people see for them. The codes are stored in the database and used as metric labels, so a
// released one never changes.
//
// Each code is a constant with a row in the table beneath it. Metrics, the console and the commands
// range over those tables, and tests compare them with the schema and the runbook.
package state
