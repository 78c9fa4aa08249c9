// Package changelog creates, checks and reads the compacted topics that keep the stores of an exactly-once
// stream. Package group writes them, in its transactions. docs/state.md defines their records.
package changelog
