//! A named index, which follows its folder when that is rebuilt.

use std::sync::{Arc, PoisonError, RwLock, Weak};
use std::time::Duration;

use quadrat_points::Index;

pub struct Source {
    pub name: String,
    current: RwLock<Arc<Index>>,
}

impl Source {
    pub fn watching(name: &str, index: Index) -> Arc<Self> {
        let pause = Duration::from_secs(if index.is_remote() { 10 } else { 1 });
        let source = Arc::new(Self { name: name.into(), current: RwLock::new(Arc::new(index)) });
        tokio::spawn(Self::watch(Arc::downgrade(&source), pause));
        source
    }

    /// One request uses one build throughout.
    pub fn index(&self) -> Arc<Index> {
        Arc::clone(&self.current.read().unwrap_or_else(PoisonError::into_inner))
    }

    /// The new index is served at once, and is decoded into the room that the old one leaves.
    async fn change_to(&self, index: Index) {
        let index = Arc::new(index);
        let mut old =
            std::mem::replace(&mut *self.current.write().unwrap_or_else(PoisonError::into_inner), Arc::clone(&index));
        while let Err(in_use) = Arc::try_unwrap(old) {
            old = in_use;
            tokio::time::sleep(Duration::from_millis(100)).await;
        }
        if let Err(error) = index.load().await {
            tracing::warn!("{}: {error}", self.name);
        }
    }

    async fn watch(source: Weak<Self>, pause: Duration) {
        let mut is_failing = false;
        loop {
            tokio::time::sleep(pause).await;
            let Some(source) = source.upgrade() else { return };
            let successor = source.index().successor().await;
            let was_failing = std::mem::replace(&mut is_failing, successor.is_err());
            match successor {
                Ok(Some(index)) => source.change_to(index).await,
                Err(error) if !was_failing => tracing::warn!("{} stays as it was: {error}", source.name),
                _ => {}
            }
        }
    }
}
