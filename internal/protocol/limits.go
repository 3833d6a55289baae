package protocol

import "time"

// MaxCommand is the longest command that a guard lets through. A longer one is
// refused, since cutting it would hide its end from the ledger.
const MaxCommand = 64 << 10

// Heartbeat is the longest that a guard's feed goes without a message.
const Heartbeat = time.Second

// ReportEvery is how often a guard reports even if nothing has changed.
const ReportEvery = 15 * time.Second

// HostTTL is the lifetime of a host certificate.
const HostTTL = 24 * time.Hour

// MaxSessionTTL is the longest that a session lasts. No credential and no command outlasts its session.
const MaxSessionTTL = 7 * 24 * time.Hour

// WatchBeat is the longest that a WatchSession stream goes without a message.
const WatchBeat = 5 * time.Second
