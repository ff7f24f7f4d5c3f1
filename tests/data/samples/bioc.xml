<?xml version='1.0' encoding='utf-8' standalone='yes'?>
<collection>
  <source></source>
  <date>2027-01-02</date>
  <key></key>
  <document>
    <id>0</id>
    <passage>
      <offset>0</offset>
      <text>Today</text>
    </passage>
    <passage>
      <offset>6</offset>
      <text>Ada Berg lives in New York</text>
      <annotation id="6">
        <infon key="type">PER</infon>
        <location offset="6" length="8"/>
        <text>Ada Berg</text>
      </annotation>
      <annotation id="24">
        <infon key="type">LOC</infon>
        <location offset="24" length="8"/>
        <text>New York</text>
      </annotation>
    </passage>
  </document>
  <document>
    <id>1</id>
    <passage>
      <offset>0</offset>
      <text>Then</text>
    </passage>
    <passage>
      <offset>5</offset>
      <text>Acme hired her in Tromsø</text>
      <annotation id="5">
        <infon key="type">ORG</infon>
        <location offset="5" length="4"/>
        <text>Acme</text>
      </annotation>
      <annotation id="23">
        <infon key="type">LOC</infon>
        <location offset="23" length="6"/>
        <text>Tromsø</text>
      </annotation>
    </passage>
  </document>
  <document>
    <id>2</id>
    <passage>
      <offset>0</offset>
      <text>Nobody</text>
    </passage>
    <passage>
      <offset>7</offset>
      <text>else came</text>
    </passage>
  </document>
</collection>
