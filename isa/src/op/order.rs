//! Memory orders, scopes and fences, from the PTX manual's chapter "Memory Consistency Model".

/// The memory order of an access.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Order {
    /// No other thread is meant to touch the bytes meanwhile.
    Weak,
    /// Weak, but past the L1 cache (`.cg`, `.cv`), which some kernels rely on to poll.
    Uncached,
    /// `.volatile`, which the PTX manual treats as `.relaxed.sys`.
    Volatile,
    /// `.relaxed`, and atomics that name no order.
    Relaxed(Scope),
    /// `.acquire`
    Acquire(Scope),
    /// `.release`
    Release(Scope),
    /// `.acq_rel`
    AcquireRelease(Scope),
}

/// The threads that an order or a fence concerns.
/// Each scope includes the threads of those before it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Scope {
    /// `.cta`
    Block,
    /// `.cluster`
    Cluster,
    /// `.gpu`
    Device,
    /// `.sys`, which takes in the host's threads.
    System,
}

/// A fence. `fence.proxy` neither acquires nor releases.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Fence {
    /// The threads that it can synchronise with.
    pub scope: Scope,
    /// Whether it completes an acquire pattern with the strong reads before it.
    pub acquires: bool,
    /// Whether it starts a release pattern with the strong writes after it.
    pub releases: bool,
}

impl Order {
    /// Whether the access is meant to meet those of other threads.
    pub fn is_strong(self) -> bool {
        self.scope().is_some()
    }

    /// A weak access has no scope.
    pub fn scope(self) -> Option<Scope> {
        match self {
            Self::Weak | Self::Uncached => None,
            Self::Volatile => Some(Scope::System),
            Self::Relaxed(scope) | Self::Acquire(scope) | Self::Release(scope) | Self::AcquireRelease(scope) => {
                Some(scope)
            }
        }
    }

    /// Whether it is `.acquire` or `.acq_rel`.
    pub fn acquires(self) -> bool {
        matches!(self, Self::Acquire(_) | Self::AcquireRelease(_))
    }

    /// Whether it is `.release` or `.acq_rel`.
    pub fn releases(self) -> bool {
        matches!(self, Self::Release(_) | Self::AcquireRelease(_))
    }
}
