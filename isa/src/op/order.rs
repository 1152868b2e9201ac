//! Memory orders, scopes and fences, from the PTX manual's chapter "Memory Consistency Model".

/// The memory order of an access.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Order {
    /// A weak access, whose bytes no other thread is meant to touch meanwhile.
    Weak,
    /// A weak access that bypasses the L1 cache (`.cg`, `.cv`), which some kernels rely on to poll.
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

/// The threads that an order or a fence concerns. Each scope includes the threads of those before it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Scope {
    /// `.cta`
    Block,
    /// `.cluster`
    Cluster,
    /// `.gpu`
    Device,
    /// `.sys`, which includes the host's threads.
    System,
}

/// A fence. `fence.proxy.alias` neither acquires nor releases.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Fence {
    /// The threads that the fence can synchronise with.
    pub scope: Scope,
    /// Whether the fence completes an acquire pattern with the strong reads before it.
    pub acquires: bool,
    /// Whether the fence starts a release pattern with the strong writes after it.
    pub releases: bool,
    /// Whether it concerns only some operations, as `fence.mbarrier_init` does. That makes it cheap.
    pub is_restricted: bool,
}

impl Order {
    /// Whether the access is meant to be concurrent with those of other threads.
    pub fn is_strong(self) -> bool {
        self.scope().is_some()
    }

    /// The scope of a strong access. A weak access has none.
    pub fn scope(self) -> Option<Scope> {
        match self {
            Self::Weak | Self::Uncached => None,
            Self::Volatile => Some(Scope::System),
            Self::Relaxed(scope) | Self::Acquire(scope) | Self::Release(scope) | Self::AcquireRelease(scope) => {
                Some(scope)
            }
        }
    }

    /// Whether the order is `.acquire` or `.acq_rel`.
    pub fn acquires(self) -> bool {
        matches!(self, Self::Acquire(_) | Self::AcquireRelease(_))
    }

    /// Whether the order is `.release` or `.acq_rel`.
    pub fn releases(self) -> bool {
        matches!(self, Self::Release(_) | Self::AcquireRelease(_))
    }
}
