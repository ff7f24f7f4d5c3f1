product: [brand, category, model]
capacity: [storage, memory]
