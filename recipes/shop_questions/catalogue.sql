-- The prices are made up, and are no offer by anyone.
CREATE TABLE products (
    brand TEXT NOT NULL,
    category TEXT NOT NULL,
    model TEXT NOT NULL,
    memory_gb INTEGER,
    storage_gb INTEGER,
    made_up_price INTEGER NOT NULL
);

INSERT INTO products VALUES
    ('苹果', '手机', 'iPhone 15', 6, 128, 5000),
    ('苹果', '手机', 'iPhone 15', 6, 256, 6000),
    ('苹果', '手机', 'iPhone 15 Pro', 8, 128, 7000),
    ('苹果', '手机', 'iPhone 15 Pro', 8, 256, 8000),
    ('苹果', '手机', 'iPhone 15 Pro', 8, 1024, 11000),
    ('苹果', '手机', 'iPhone 15 Pro Max', 8, 256, 9000),
    ('苹果', '平板', 'iPad Air', 8, 256, 5200),
    ('苹果', '笔记本', 'MacBook Air', 8, 256, 8200),
    ('苹果', '笔记本', 'MacBook Air', 16, 512, 10200),
    ('华为', '手机', 'Mate 60', 12, 512, 5600),
    ('华为', '手机', 'Mate 60 Pro', 12, 512, 6600),
    ('华为', '平板', 'MatePad Pro', 12, 256, 4100),
    ('华为', '笔记本', 'MateBook 14', 16, 1024, 6100),
    ('小米', '手机', '14', 8, 256, 3700),
    ('小米', '手机', '14', 16, 512, 4300),
    ('小米', '手机', '14 Pro', 16, 512, 5300),
    ('小米', '平板', 'Pad 6', 8, 128, 1800),
    ('三星', '手机', 'Galaxy S24', 8, 256, 5400),
    ('三星', '手机', 'Galaxy S24 Ultra', 12, 512, 9400),
    ('联想', '笔记本', '小新Pro 16', 32, 1024, 5900),
    ('联想', '笔记本', 'ThinkPad X1 Carbon', 16, 512, 9900),
    ('联想', '笔记本', 'ThinkPad X1 Carbon', 32, 1024, 12900),
    ('闪迪', 'U盘', 'CZ73', NULL, 64, 50),
    ('闪迪', 'U盘', 'CZ73', NULL, 128, 80),
    ('罗技', '鼠标', 'M330', NULL, NULL, 90),
    ('罗技', '键盘', 'K380', NULL, NULL, 170),
    ('耐克', '运动鞋', 'Air Max 90', NULL, NULL, 800);
