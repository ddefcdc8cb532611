-- A row for each replica that is alive. Any replica deletes those that have expired.
CREATE TABLE teardown_replicas (
    id      text PRIMARY KEY,
    expires timestamptz NOT NULL
);

-- Messages are Protobuf. The other columns repeat what queries need of them.
CREATE TABLE teardown_jobs (
    position    bigint GENERATED ALWAYS AS IDENTITY PRIMARY KEY,
    id          text COLLATE "C" NOT NULL UNIQUE,
    cluster     text COLLATE "C" NOT NULL,
    -- A digest of the cluster and the user, whose name may be of any length.
    owner       bytea NOT NULL,
    request_key bytea UNIQUE,
    state       integer NOT NULL,
    ended       timestamptz,
    cancelled   boolean NOT NULL DEFAULT false,
    -- The job is held while its holder is in teardown_replicas. Only a commit
    -- that names the latest claim is stored.
    holder      text,
    claim       bigint,
    record      bytea NOT NULL,
    request     bytea NOT NULL,
    graph       bytea
) WITH (fillfactor = 70);

-- Compressing these would delay the start of a large job.
ALTER TABLE teardown_jobs ALTER request SET STORAGE EXTERNAL, ALTER graph SET STORAGE EXTERNAL;

-- No index has a column that an ordinary commit changes.
CREATE INDEX ON teardown_jobs (cluster, position);
CREATE INDEX ON teardown_jobs (owner, position);
CREATE INDEX teardown_jobs_unfinished ON teardown_jobs (owner) WHERE ended IS NULL;
CREATE INDEX ON teardown_jobs (ended) WHERE ended IS NOT NULL;

-- job is a position. A foreign key would be checked for every row, and these
-- are written only under the lock of their job's row.
CREATE TABLE teardown_steps (
    job   bigint,
    index integer,
    step  bytea NOT NULL,
    PRIMARY KEY (job, index)
);

CREATE TABLE teardown_events (
    job      bigint,
    sequence bigint,
    event    bytea NOT NULL,
    PRIMARY KEY (job, sequence)
);
