//! The class of every error code of Kafka and of librdkafka, which decides what a stage does about it.

use std::fmt;

use rdkafka::error::RDKafkaErrorCode as Code;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ErrorClass {
    /// The broker refuses a record for its contents. That record's input is faulted.
    Record,
    /// It may end without a change to the topology. The stage waits, and faults nothing.
    Outage,
    /// An outage that ends with an abort: the group's generation is over.
    Rebalance,
    /// An outage that ends with another transactional id or instance id.
    Fenced,
    /// It lasts until a setting, a version or the stored data changes. The stage stops.
    Fatal,
}

#[rustfmt::skip]
const CLASSES: &[(ErrorClass, &[Code])] = {
    use Code::*;
    &[
        (ErrorClass::Record, &[
            InvalidMessageSize, InvalidRecord, InvalidTimestamp, MessageBatchTooLarge, MessageSizeTooLarge,
            // The other records in the batch of a refused one.
            InvalidDifferentRecord,
        ]),
        (ErrorClass::Rebalance, &[
            AssignmentLost, FencedMemberEpoch, IllegalGeneration, RebalanceInProgress, StaleMemberEpoch,
            UnknownMemberId,
        ]),
        (ErrorClass::Fenced, &[Fenced, FencedInstanceId, InvalidProducerEpoch, ProducerFenced]),
        (ErrorClass::Fatal, &[
            // Settings.
            InconsistentGroupProtocol, InvalidCommitOffsetSize, InvalidConfig, InvalidGroupId, InvalidPartitions,
            InvalidReplicaAssignment, InvalidReplicationFactor, InvalidRequiredAcks, InvalidSessionTimeout,
            InvalidTopic, InvalidTransactionTimeout, OffsetMetadataTooLarge, UnsupportedAssignor,
            // Versions.
            NotImplemented, UnsupportedCompressionType, UnsupportedFeature, UnsupportedForMessageFormat,
            UnsupportedVersion,
            // Stored data that is missing or unreadable.
            AutoOffsetReset, BadCompression, BadMessage, LogTruncation, OffsetOutOfRange,
        ]),
        (ErrorClass::Outage, &[
            // Throttling. Azure Event Hubs answers a produce request with POLICY_VIOLATION.
            PolicyViolation, ThrottlingQuotaExceeded,
            // Credentials and ACLs, which an operator can restore.
            Authentication, ClusterAuthorizationFailed, DelegationTokenAuthDisabled,
            DelegationTokenAuthorizationFailed, DelegationTokenExpired, DelegationTokenNotFound,
            DelegationTokenOwnerMismatch, DelegationTokenRequestNotAllowed, GroupAuthorizationFailed, IllegalSASLState,
            InvalidPrincipalType, PrincipalDeserializationFailure, SSL, SaslAuthenticationFailed, SecurityDisabled,
            TopicAuthorizationFailed, TransactionalIdAuthorizationFailed, UnacceptableCredential,
            UnsupportedSASLMechanism,
            // Connections and timeouts. INVALID_MSG is a batch that was corrupted in transit.
            AllBrokersDown, BrokerDestroy, BrokerNotAvailable, BrokerTransportFailure, DestroyBroker, InvalidMessage,
            ListenerNotFound, MessageTimedOut, NetworkException, OperationTimedOut, RebootstrapRequired,
            RequestTimedOut, Resolve, TimedOutQueue, UnknownBroker,
            // Leaders, replicas and metadata. A worker that restarts finds out whether its topics still exist.
            FencedLeaderEpoch, FetchSessionIdNotFound, ISRInsufficient, InconsistentTopicId, InvalidFetchSessionEpoch,
            KafkaStorageError, LeaderNotAvailable, NodeUpdate, NotController, NotEnoughReplicas,
            NotEnoughReplicasAfterAppend, NotLeaderForPartition, OffsetNotAvailable, ReassignmentInProgress,
            ReplicaNotAvailable, UnknownLeaderEpoch, UnknownPartition, UnknownTopic, UnknownTopicId,
            UnknownTopicOrPartition, WaitCache,
            // Groups.
            CoordinatorLoadInProgress, CoordinatorNotAvailable, GroupIdNotFound, GroupMaxSizeReached,
            MemberIdRequired, NotCoordinator, PollExceeded, UnknownGroup, UnreleasedInstanceId, UnstableOffsetCommit,
            WaitingForCoordinator,
            // The state of a producer, which a new one does not have.
            ConcurrentTransactions, Conflict, DuplicateSequenceNumber, Fatal, GaplessGuarantee, Inconsistent,
            InvalidProducerIdMapping, InvalidTransactionalState, OperationNotAttempted, OutOfOrderSequenceNumber,
            PurgeInflight, PurgeQueue, QueueFull, State, TransactionAbortable, TransactionCoordinatorFenced,
            UnknownProducerId,
            // Failures that name no cause.
            CriticalSystemResource, Fail, FileSystem, Interrupted, InvalidArgument, InvalidRequest, Outdated, Partial,
            Retry, Underflow, Unknown,
            // Events, and codes of calls that Catchment does not make.
            Application, AssignPartitions, DuplicateResource, DuplicateVoter, ElectionNotNeeded,
            EligibleLeadersNotAvailable, ExistingSubscription, FeatureUpdateFailed, FencedStateEpoch,
            GroupSubscribedToTopic, InProgress, InconsistentVoterSet, InvalidRecordState, InvalidRegistration,
            InvalidRegularExpression, InvalidShareSessionEpoch, InvalidType, InvalidUpdateVersion, InvalidVoterKey,
            KeyDeserialization, KeySerialization, LogDirNotFound, MismatchedEndpointType, NoEnt, NoOffset,
            NoReassignmentInProgress, NonEmptyGroup, Noop, NotConfigured, PartitionEOF, PreferredLeaderNotAvailable,
            PreviousInProgress, ReadOnly, ResourceNotFound, RevokePartitions, ShareSessionLimitReached,
            ShareSessionNotFound, StaleBrokerEpoch, StaleControllerEpoch, StreamsInvalidTopology,
            StreamsInvalidTopologyEpoch, StreamsTopologyFenced, TelemetryTooLarge, TopicAlreadyExists,
            TopicDeletionDisabled, UnknownControllerId, UnknownProtocol, UnknownSubscriptionId,
            UnsupportedEndpointType, ValueDeserialization, ValueSerialization, VoterNotFound,
        ]),
    ]
};

pub fn get_error_class(code: Code) -> ErrorClass {
    CLASSES.iter().find(|(_, codes)| codes.contains(&code)).map_or(ErrorClass::Outage, |(class, _)| *class)
}

/// An error code, with the text that the broker or librdkafka gave for it.
#[derive(Clone, Debug)]
pub struct CodedError {
    pub code: Code,
    pub reason: String,
}

impl CodedError {
    pub fn get_class(&self) -> ErrorClass {
        get_error_class(self.code)
    }
}

impl From<Code> for CodedError {
    fn from(code: Code) -> Self {
        Self { code, reason: String::new() }
    }
}

impl fmt::Display for CodedError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.reason.trim_end_matches('.') {
            "" => write!(f, "{}", self.code),
            reason => write!(f, "{}: {reason}", self.code),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::ffi::list_error_codes;

    #[test]
    fn each_error_code_of_librdkafka_has_exactly_one_class() {
        let mut expected = list_error_codes();
        expected.retain(|code| ![Code::Begin, Code::End, Code::NoError].map(|it| it as i32).contains(code));
        let mut classified: Vec<_> = CLASSES.iter().flat_map(|(_, codes)| *codes).map(|code| *code as i32).collect();
        classified.sort_unstable();
        assert_eq!(classified, expected);
    }
}
