// Package embedded runs the teardown service inside the command.
//
// Each job has a store of its own, so commands work side by side. The store's
// lock decides who serves a job: whoever holds it listens on loopback, and any
// other command becomes its client. When the holder exits or is killed, its
// clients reconnect, and one of them takes the lock.
//
// The files, all private to their owner, are in $XDG_STATE_HOME/teardown:
//
//	job-ID.db        the store
//	job-ID.origin    which kubeconfig context started the job; no credentials
//	job-ID.endpoint  the lock holder's address and secret; stale after a kill
//	job-ID.done      a finished job's status, so that a list opens no stores
//	request-KEY      the job that a request ID made, if it was given a name too
package embedded
