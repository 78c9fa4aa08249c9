package brokertest

// Check checks one rule.
var Check = check
