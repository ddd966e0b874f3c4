//! Tests of the regular expressions that clients send, in subscriptions and in ListTransactions.
